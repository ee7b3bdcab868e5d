"""Chains of attempts, each of which sees the ones before it (Snell et al., 2024)."""

import asyncio
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rollout.base.checks import BadValue, within
from rollout.config.fields import added
from rollout.config.strategy import MAX_N, Needs, StrategyConfig, Structure
from rollout.context.context import Context
from rollout.core.sample import Sample
from rollout.core.selection import METHODS, in_order
from rollout.strategies.history import ask_again, check_feedback, follow_up

_UNSET = -1


@dataclass(frozen=True)
class RevisionConfig(StrategyConfig):
    """n = chains x length. Any two fix the third; by default there is one chain of 8."""

    n: int = _UNSET
    chains: int = _UNSET
    length: int = _UNSET
    window: int = 4
    """How many of the latest attempts the model sees."""
    feedback: bool = added(False, before=False)
    """Whether it also sees what the grader said of them. The run then counts as using the gold."""

    def __post_init__(self) -> None:
        for key in ("n", "chains", "length", "window"):
            if getattr(self, key) != _UNSET or key == "window":
                within(key, getattr(self, key), 1, MAX_N)
        n, chains, length = self.n, self.chains, self.length
        if n == _UNSET:
            n = 8 if length == _UNSET else max(chains, 1) * length
        if chains == _UNSET:
            chains = 1 if length == _UNSET else max(n // length, 1)
        if length == _UNSET:
            length = max(n // chains, 1)
        if chains * length != n:
            raise BadValue("n", f"{n} is not chains x length ({chains} x {length})")
        for key, value in (("n", n), ("chains", chains), ("length", length)):
            object.__setattr__(self, key, value)
        super().__post_init__()

    def needs(self) -> Needs:
        prompts = ("revise", "feedback") if self.feedback else ("revise",)
        return Needs(gold=self.feedback, parallel=self.chains > 1, prompts=prompts)

    def check(self, fingerprint: Mapping[str, Any]) -> None:
        if self.feedback:
            check_feedback(fingerprint)

    def first_samples(self) -> int:
        return self.chains

    def structure(self) -> Structure:
        return Structure(independent="chain", width=self.length, revises=True)

    def choose(self, candidates: Sequence[Sample], method: str) -> Sample | None:
        """One flat vote; or, with scores, each chain's winner and then the best of those."""
        choose = METHODS[method]
        if method != "weighted":
            return choose(candidates)
        chains = itertools.groupby(in_order(candidates), key=lambda sample: sample.position[0])
        return choose(winner for _, attempts in chains if (winner := choose(attempts)))


async def revision(ctx: Context, cfg: RevisionConfig) -> list[Sample]:
    async def chain(index: int) -> list[Sample]:
        attempts = await ctx.sample(1, start=index)
        for turn in range(1, cfg.length):
            if cfg.feedback:
                await ctx.grade(attempts)
            history = [ask_again(ctx, last, cfg.feedback) for last in attempts[-cfg.window :]]
            attempts.append(await follow_up(ctx, history, (index, turn), origin="revision"))
        return attempts

    chains = await asyncio.gather(*map(chain, range(cfg.chains)))
    return [attempt for attempts in chains for attempt in attempts]
