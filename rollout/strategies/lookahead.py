"""Beam search that judges a step by where greedy decoding leads from it (Snell et al., 2024)."""

import math
from dataclasses import dataclass

from rollout.base.checks import within
from rollout.config.strategy import Bounds
from rollout.context.context import Context
from rollout.core.sample import Sample
from rollout.strategies.beam import TreeConfig, search

_LAST = -math.inf
"""The rank of a candidate whose extension has no score. It is never stored."""


@dataclass(frozen=True)
class LookaheadConfig(TreeConfig):
    k: int = 1
    """How many steps to look ahead."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within("k", self.k, 1, 1000)

    def bounds(self, steps: int) -> Bounds:
        return Bounds(self.n * self.depth * (self.k + 1), self.n * (self.k + 1))


async def lookahead(ctx: Context, cfg: LookaheadConfig) -> list[Sample]:
    async def look_ahead(candidate: Sample) -> None:
        [extension] = await ctx.extend(candidate, [-1], steps=cfg.k, greedy=True)
        extension.kind, extension.origin = "auxiliary", "lookahead"
        await ctx.score([extension])
        candidate.rank_score = _LAST if extension.score is None else extension.score

    solutions = await search(ctx, cfg, look_ahead)
    for sample in ctx.samples:
        if sample.rank_score == _LAST:
            sample.rank_score = None
    return solutions
