"""Answer, critique the answer, and rewrite it in the light of both (Saunders et al., 2022)."""

import asyncio
from dataclasses import dataclass

from rollout.base.checks import within
from rollout.config.strategy import MAX_N, Bounds, Needs, StrategyConfig
from rollout.context.context import Context
from rollout.core.sample import Sample
from rollout.strategies.history import answer_to, follow_up, review


@dataclass(frozen=True)
class SelfCritiqueConfig(StrategyConfig):
    n: int = 1
    critiques: int = 1
    """For each of the n drafts. Every critique leads to a rewrite of its own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within("critiques", self.critiques, 1, MAX_N // self.n)

    def needs(self) -> Needs:
        parallel = self.n * self.critiques > 1
        return Needs(parallel=parallel, prompts=("critique", "rewrite", "revise"))

    def bounds(self, steps: int) -> Bounds:
        requests = self.n * (1 + 2 * self.critiques)
        return Bounds(requests, requests)


async def self_critique(ctx: Context, cfg: SelfCritiqueConfig) -> list[Sample]:
    async def rewrite(draft: Sample, index: int) -> Sample:
        critique = await review(ctx, draft, (*draft.position, index))
        history, position = [answer_to(ctx, draft, critique)], (*draft.position, index, 0)
        return await follow_up(ctx, history, position, origin="revision", parent=critique)

    drafts = await ctx.sample(cfg.n)
    return await asyncio.gather(*(rewrite(d, i) for d in drafts for i in range(cfg.critiques)))
