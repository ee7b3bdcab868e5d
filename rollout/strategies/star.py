"""STaR's data (Zelikman et al., 2022): a problem that fails is tried again, with a hint."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rollout.config.strategy import Bounds, Needs, StrategyConfig
from rollout.context.context import Context
from rollout.core.sample import HINTED, Sample
from rollout.errors import UsageError


@dataclass(frozen=True)
class StarConfig(StrategyConfig):
    n: int = 1

    def needs(self) -> Needs:
        return Needs(gold=True, parallel=self.n > 1, prompts=("hinted_problem",))

    def check(self, fingerprint: Mapping[str, Any]) -> None:
        if fingerprint["grader.name"] == "game24":
            raise UsageError("grader.name: game24 has no answer to hint with, as star needs")

    def first_samples(self) -> int:
        return self.n

    def bounds(self, steps: int) -> Bounds:
        return Bounds(2 * self.n, 2 * self.n)


async def star(ctx: Context, cfg: StarConfig) -> list[Sample]:
    """Hinted tries are stored, but are no candidates: they say nothing of the model's accuracy."""
    tries = await ctx.sample(cfg.n)
    await ctx.grade(tries)
    if not any(sample.correct for sample in tries):
        positions = [(cfg.n + index,) for index in range(cfg.n)]
        for sample in await ctx.ask(ctx.hinted(), positions, origin=HINTED):
            sample.prompt = ctx.messages
    return tries
