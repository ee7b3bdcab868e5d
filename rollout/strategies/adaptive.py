"""Samples until the answer is settled: by votes (Aggarwal et al., 2023) or a score (Manvi et al.).

The decision is taken in order of position, so it favours neither short samples nor fast replicas.
"""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass

from rollout.base.checks import BadValue, one_of, within
from rollout.config.strategy import MAX_N, Bounds, Needs, StrategyConfig
from rollout.context.context import Context
from rollout.core.pass_rate import STOPPED_ON
from rollout.core.sample import AFTER_STOP, Sample
from rollout.core.selection import best_score, in_order, keep_best
from rollout.core.stopping import RULES, fewest_to_settle, top_two


@dataclass(frozen=True)
class AdaptiveConfig(StrategyConfig):
    n: int = 40
    """The cap."""
    rule: str = "default"
    """`default` and `beta` count votes. `score` stops at the first sample that is good enough."""
    wave: int = 1
    """The fewest samples to draw at once. Above 1, it buys speed with samples that go unused."""
    threshold: float = 0.9
    """The score that is good enough."""
    prune_tokens: int | None = None
    """Score each wave after this many tokens, and finish only the best of it."""
    prune_share: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("rule", self.rule, (*RULES, "score"))
        within("wave", self.wave, 1, MAX_N)
        within("threshold", self.threshold, 0, 1)
        within("prune_tokens", self.prune_tokens, 1)
        within("prune_share", self.prune_share, 0, 0.99)
        for key in ("threshold", "prune_tokens"):
            if self.rule != "score" and getattr(self, key) != getattr(AdaptiveConfig, key):
                raise BadValue(key, "is for stopping on a score; set strategy.rule=score")
        if self.prune_tokens and min(self.wave, self.n) * self.prune_share < 1:
            fix = "raise strategy.wave, to 4 for example"
            raise BadValue("prune_share", f"{self.prune_share:g} of a wave is no sample; {fix}")

    def needs(self) -> Needs:
        scores, prunes = self.rule == "score", bool(self.prune_tokens)
        return Needs(verifier=scores, continuation=prunes, parallel=self.n > 1)

    def bounds(self, steps: int) -> Bounds:
        return Bounds(self.n * (2 if self.prune_tokens else 1), self.n)

    def first_samples(self) -> int:
        return 0 if self.prune_tokens else self.n

    def choose(self, candidates: Sequence[Sample], method: str) -> Sample | None:
        """A sample that was good enough to stop on is not outvoted by those that were not."""
        best = best_score(candidates)
        if self.rule == "score" and self.select == "auto" and best and self.accepts(best):
            return best
        return super().choose(candidates, method)

    def accepts(self, sample: Sample) -> bool:
        answered = sample.answer_group is not None
        return answered and sample.score is not None and sample.score >= self.threshold


async def adaptive(ctx: Context, cfg: AdaptiveConfig) -> list[Sample]:
    draw = _until_good if cfg.rule == "score" else _until_agreed
    solutions, used = await draw(ctx, cfg)
    for sample in solutions[used:]:
        sample.notes += (AFTER_STOP,)
    return solutions[:used]


async def _until_agreed(ctx: Context, cfg: AdaptiveConfig) -> tuple[list[Sample], int]:
    """The samples, and how many settled the vote. Each wave is what the rule is sure to take."""
    samples, used = list[Sample](), 0
    while True:
        votes = top_two(sample.answer_group for sample in samples[:used])
        if not (more := fewest_to_settle(RULES[cfg.rule], *votes, used, cfg.n)):
            return samples, used
        used += more
        if (drawn := len(samples)) < used:
            samples += await ctx.sample(min(max(used - drawn, cfg.wave), cfg.n - drawn), drawn)
            await ctx.group(samples)


async def _until_good(ctx: Context, cfg: AdaptiveConfig) -> tuple[list[Sample], int]:
    solutions: list[Sample] = []
    for start in range(0, cfg.n, cfg.wave):
        count = min(cfg.wave, cfg.n - start)
        if cfg.prune_tokens:
            wave = await _survivors(ctx, cfg, range(start, start + count))
        else:
            wave = await ctx.sample(count, start)
        await asyncio.gather(ctx.score(wave), ctx.group(wave))
        for used, sample in enumerate(wave, len(solutions) + 1):
            if cfg.accepts(sample):
                sample.notes += (STOPPED_ON,)
                return solutions + wave, used
        solutions += wave
    return solutions, len(solutions)


async def _survivors(ctx: Context, cfg: AdaptiveConfig, indices: range) -> list[Sample]:
    """Start a sample at each index, and finish all but those whose start scores worst.

    A start with no score is never pruned. That is any with no whole step yet, such as one that is
    still thinking, unless `steps.reasoning` lets the verifier read the thinking.
    """
    starts = await ctx.extend(ctx.root, indices, steps=None, tokens=cfg.prune_tokens)
    await ctx.score(starts)
    unfinished = [start for start in starts if not start.finished]
    scored = [start for start in unfinished if start.score is not None]
    keep_best(scored, len(scored) - math.floor(len(scored) * cfg.prune_share))
    kept = (start for start in unfinished if not start.pruned)
    ends = await asyncio.gather(*(ctx.extend(start, 1, steps=None) for start in kept))
    return in_order([*(start for start in starts if start.finished), *(end for [end] in ends)])
