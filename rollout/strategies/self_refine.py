"""Feedback and rewriting, until the model finds nothing to fix (Madaan et al., 2023)."""

import asyncio
import re
from dataclasses import dataclass

from rollout.base.checks import BadValue, within
from rollout.config.strategy import Bounds, Needs, StrategyConfig
from rollout.context.context import Context
from rollout.core.sample import DEPTH_LIMIT, Sample
from rollout.strategies.history import Exchange, answer_to, follow_up, review


@dataclass(frozen=True)
class SelfRefineConfig(StrategyConfig):
    n: int = 1
    rounds: int = 4
    done: str = r"(?i)\W*verdict\W+correct[^\w?]*"
    """Must match the feedback's whole last line, so that "not correct" cannot end the chain."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within("rounds", self.rounds, 1, 1000)
        try:
            re.compile(self.done)
        except re.error as error:
            raise BadValue("done", f"is not a regular expression: {error}") from error

    def needs(self) -> Needs:
        return Needs(parallel=self.n > 1, prompts=("critique", "rewrite", "revise"))

    def bounds(self, steps: int) -> Bounds:
        requests = self.n * (1 + 2 * self.rounds)
        return Bounds(requests, requests)


async def self_refine(ctx: Context, cfg: SelfRefineConfig) -> list[Sample]:
    async def refine(index: int) -> Sample:
        [draft] = await ctx.sample(1, start=index)
        history: list[Exchange] = []
        for turn in range(1, cfg.rounds + 1):
            feedback = await review(ctx, draft, (index, turn))
            if feedback and re.fullmatch(cfg.done, feedback.last_line):
                return draft
            history.append(answer_to(ctx, draft, feedback))
            position = (index, turn, 0)
            draft = await follow_up(ctx, history, position, origin="revision", parent=feedback)
        draft.notes += (DEPTH_LIMIT,)
        return draft

    return await asyncio.gather(*map(refine, range(cfg.n)))
