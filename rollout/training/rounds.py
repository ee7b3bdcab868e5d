"""The figures of a self-training's rounds."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rollout.analysis.intervals import Bootstrap
from rollout.core.sample import Sample
from rollout.core.selection import in_order, vote
from rollout.store.run import Run


@dataclass(frozen=True)
class Round:
    """Round 0 is the base model."""

    round: int
    model: str
    validation: dict[str, list[float]] = field(default_factory=dict)
    """Each measure with its 95% interval. The first decides when to stop, and uses no oracle."""
    rows: int | None = None
    problems: int | None = None
    """Those that gave a row."""
    generated_tokens: int = 0
    gpu_hours: float = 0.0
    failed: int = 0

    @property
    def score(self) -> float:
        return next(iter(self.validation.values()))[0]


def best(rounds: Sequence[Round]) -> Round:
    """The earliest of equals."""
    return max(rounds, key=lambda round: round.score)


def validation_figures(run: Run, multi_turn: bool) -> dict[str, list[float]]:
    """A problem that failed counts as wrong, so that every round is measured on the same ones."""
    columns = ["kind", "verdict", "correct", "answer_group"]
    graded = (s for _, s in run.records(columns) if all(x.verdict != "no_gold" for x in s))
    names = ("vote", "first_turn", "oracle_stop") if multi_turn else ("accuracy",)
    values = [np.mean([_outcomes(c)[: len(names)] for c in _chains(s)], axis=0) for s in graded]
    table = np.array(values + [np.zeros(len(names))] * len(run.failures()))
    bootstrap = Bootstrap(np.arange(len(table)))
    return {name: list(bootstrap.estimate(table[:, at])) for at, name in enumerate(names)}


def _chains(samples: Sequence[Sample]) -> list[list[Sample]]:
    by_chain = itertools.groupby(in_order(samples), key=lambda sample: sample.position[0])
    return [list(chain) for _, chain in by_chain]


def _outcomes(chain: Sequence[Sample]) -> list[bool]:
    """A later turn changes no earlier one, so an oracle's stop is read from the whole chain."""
    winner = vote(chain)
    right = [sample.correct is True for sample in chain]
    return [bool(winner and winner.correct), right[0], any(right)]
