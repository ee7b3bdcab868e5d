"""Every turn up to the first success, weighted by exp(reward / tau) (Qu et al., 2024).

Each turn is a row of its own, since later turns see an attempt without its reasoning.
"""

import math
from collections.abc import Iterable, Sequence

import pyarrow as pa

from rollout.base.errors import UsageError
from rollout.base.options import flag
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.formats.format import CHAT_OPTIONS, ExportFormat, Row
from rollout.exports.options import ExportOptions
from rollout.store.run import Run

TAU = 0.4


class Rise(ExportFormat):
    options = (*CHAT_OPTIONS, "tau")

    def __init__(self, run: Run, options: ExportOptions) -> None:
        if (name := run.config["strategy"]["name"]) not in ("rise", "revision"):
            raise UsageError(
                f"{run.path} has no chains of attempts, which the rise format needs; it is a "
                f"{name} run, so use {flag('format', 'revision')}, "
                "or make one with strategy.name=rise"
            )
        super().__init__(run, options)

    def columns(self) -> dict[str, pa.DataType]:
        own = {"turn": pa.int64(), "reward": pa.float64(), "weight": pa.float64()}
        return self.turn_columns() | own

    def rows(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Row]:
        sieve, solved = self.sieve, set[int]()

        def follows_success(sample: Sample) -> bool:
            chain, late = sample.position[0], sample.position[0] in solved
            solved.update([chain] if sample.correct else [])
            return late

        turns = sieve.drop(solutions, "not the best of its turn", lambda s: s.pruned)
        turns = sieve.drop(turns, "after the first success", follows_success)
        for sample in sieve.capped(sieve.distinct(sieve.outcomes(turns))):
            reward = float(bool(sample.correct))
            yield self.turn(sample) | {
                "turn": (*sample.position, 0)[1] + 1,
                "reward": reward,
                "weight": math.exp(reward / (self.asked.tau or TAU)),
            }
