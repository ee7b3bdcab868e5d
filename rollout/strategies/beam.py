"""Step-level beam search against a process verifier (Snell et al., 2024)."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from rollout.base.checks import BadValue, within
from rollout.config.strategy import Bounds, Needs, StrategyConfig
from rollout.context.context import Context
from rollout.core.sample import DEPTH_LIMIT, Sample
from rollout.core.selection import keep_best


@dataclass(frozen=True)
class TreeConfig(StrategyConfig):
    width: int = 4
    """Children for each survivor, so n / width survive a round."""
    depth: int = 40
    """The last round runs to the end of the solution."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within("width", self.width, 1)
        within("depth", self.depth, 1, 10_000)
        if self.n % self.width:
            raise BadValue("n", f"must be a multiple of strategy.width ({self.width})")

    def needs(self) -> Needs:
        return Needs(verifier=True, continuation=True, parallel=self.n > 1)

    def bounds(self, steps: int) -> Bounds:
        return Bounds(self.n * self.depth, self.n)


@dataclass(frozen=True)
class BeamConfig(TreeConfig):
    advantage_weight: float = 0.0
    """Rank by value + weight x advantage (Setlur et al., 2024)."""
    prover_k: int = 4
    """The advantage is that of a prover who takes the best of this many of the model's tries."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within("advantage_weight", self.advantage_weight, 0)
        within("prover_k", self.prover_k, 1)


async def beam(ctx: Context, cfg: BeamConfig) -> list[Sample]:
    def prover_value(sample: Sample) -> float:
        return 1 - (1 - (sample.score or 0.0)) ** cfg.prover_k

    async def add_advantage(child: Sample) -> None:
        parent = ctx.parent(child)
        if child.score is not None:
            known = parent is ctx.root or parent.score is not None
            advantage = prover_value(child) - prover_value(parent) if known else 0.0
            child.rank_score = child.score + cfg.advantage_weight * advantage

    return await search(ctx, cfg, add_advantage if cfg.advantage_weight else None)


async def search(
    ctx: Context, cfg: TreeConfig, rank: Callable[[Sample], Awaitable[None]] | None
) -> list[Sample]:
    """Up to n solutions: each one that finishes takes its place out of the budget."""
    beams, finished = [ctx.root], list[Sample]()
    for depth in range(1, cfg.depth + 1):
        total = cfg.n - len(finished)
        counts = {beam: len(range(place, total, len(beams))) for place, beam in enumerate(beams)}
        children = await expand(ctx, counts, last=depth == cfg.depth)
        finished += [child for child in children if child.finished]
        growing = [child for child in children if not child.finished]
        if not growing:
            break
        if rank:
            await asyncio.gather(*map(rank, growing))
        beams = keep_best(growing, math.ceil((cfg.n - len(finished)) / cfg.width))
    return finished


async def expand(ctx: Context, families: Mapping[Sample, int | range], last: bool) -> list[Sample]:
    """Scored children, one step longer; or, in the `last` round, whole solutions."""
    children = await ctx.extend_each(families, steps=None if last else 1)
    for child in children:
        if last and child.step_count > ctx.parent(child).step_count + 1:
            child.notes += (DEPTH_LIMIT,)
    await ctx.score(children)
    return children
