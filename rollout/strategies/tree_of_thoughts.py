"""Breadth-first or depth-first search over steps that the model judges (Yao et al., 2023)."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from rollout.base.checks import one_of, within
from rollout.config.strategy import Bounds, Needs, StrategyConfig
from rollout.context.context import Context
from rollout.core.sample import DEPTH_LIMIT, Sample
from rollout.core.selection import METHODS, keep_best, ranked
from rollout.strategies import thoughts


@dataclass(frozen=True)
class ThoughtsConfig(StrategyConfig):
    """`n` is the most children that one state has."""

    order: str = "breadth"
    expand: str = "propose"
    evaluate: str = "value"
    keep: int = 5
    """States kept at each level; depth-first, the children tried for each state."""
    depth: int = 4
    """The last level finishes the solution."""
    judgements: int = 3
    """Samples of the value or vote prompt."""
    threshold: float = 0.5
    """Depth-first search does not enter, or accept, a state that ranks below this."""
    max_states: int = 100
    """The most states that depth-first search expands."""

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("order", self.order, ("breadth", "depth"))
        one_of("expand", self.expand, ("propose", "sample"))
        one_of("evaluate", self.evaluate, ("value", "vote", "prm"))
        for key in ("keep", "depth", "judgements", "max_states"):
            within(key, getattr(self, key), 1, 10_000)

    def opening_prompt(self) -> tuple[str, dict[str, str]]:
        if self.expand == "sample":
            return super().opening_prompt()
        return "finish" if self.depth == 1 else "propose", {"steps": thoughts.NO_STEPS}

    def needs(self) -> Needs:
        sampled, prm = self.expand == "sample", self.evaluate == "prm"
        judging = {"value": ("value", "check"), "vote": ("vote",), "prm": ()}[self.evaluate]
        return Needs(
            verifier=prm,
            continuation=sampled,
            parallel=(sampled and self.n > 1) or (not prm and self.judgements > 1),
            prompts=judging + (() if sampled else ("propose", "finish")),
        )

    def bounds(self, steps: int) -> Bounds:
        states = 1 + self.keep * (self.depth - 1) if self.order == "breadth" else self.max_states
        judging = {"value": self.n, "vote": 1, "prm": 0}[self.evaluate] * self.judgements
        requests = states * (judging + (self.n if self.expand == "sample" else 1))
        return Bounds(requests, requests)

    def choose(self, candidates: Sequence[Sample], method: str) -> Sample | None:
        """By default, the solution that the search itself ranked highest."""
        if self.select != "auto":
            return METHODS[method](candidates)
        return next((s for s in ranked(candidates) if s.answer_group is not None), None)


async def tree_of_thoughts(ctx: Context, cfg: ThoughtsConfig) -> list[Sample]:
    search = _breadth_first if cfg.order == "breadth" else _depth_first
    return await search(ctx, cfg)


async def _breadth_first(ctx: Context, cfg: ThoughtsConfig) -> list[Sample]:
    states, solutions = [ctx.root], list[Sample]()
    for level in range(1, cfg.depth + 1):
        families = await asyncio.gather(*(_children(ctx, cfg, state, level) for state in states))
        children = await _evaluate(ctx, cfg, [child for family in families for child in family])
        kept = keep_best(children, cfg.keep)
        solutions += [state for state in kept if state.finished]
        states = [state for state in kept if not state.finished]
    return solutions


async def _depth_first(ctx: Context, cfg: ThoughtsConfig) -> list[Sample]:
    """The first solution that passes the threshold; failing that, every one that was seen."""
    stack, rejected = [(ctx.root, 1)], list[Sample]()
    for _ in range(cfg.max_states):
        if not stack or stack[-1][0].finished:
            break
        state, level = stack.pop()
        children = await _evaluate(ctx, cfg, await _children(ctx, cfg, state, level))
        for child in reversed(keep_best(children, cfg.keep)):
            rank = child.score if cfg.evaluate == "prm" else child.rank_score
            child.pruned = rank is not None and rank < cfg.threshold
            if not child.pruned:
                stack.append((child, level + 1))
        rejected += [child for child in children if child.finished and child.pruned]
    accepted = [state for state, _ in stack if state.finished][-1:]
    if stack and not stack[-1][0].finished:
        stack[-1][0].notes += (DEPTH_LIMIT,)
    for state, _ in stack:
        state.pruned = state not in accepted
    return accepted or rejected


async def _children(ctx: Context, cfg: ThoughtsConfig, state: Sample, level: int) -> list[Sample]:
    last = level == cfg.depth
    if cfg.expand == "sample":
        children = await ctx.extend(state, cfg.n, steps=None if last else 1)
    else:
        children = [] if last else await thoughts.propose(ctx, state, cfg.n)
        children = children or await thoughts.finish(ctx, state)
    for child in children:
        if last and (cfg.expand == "propose" or len(child.steps) > len(state.steps) + 1):
            child.notes += (DEPTH_LIMIT,)
    return children


async def _evaluate(ctx: Context, cfg: ThoughtsConfig, states: list[Sample]) -> list[Sample]:
    """Rank the different states among `states`. A repeat is pruned, and costs nothing more."""
    different = keep_best(states, len(states))
    if cfg.evaluate == "prm":
        await ctx.score(different)
    else:
        judge = thoughts.value if cfg.evaluate == "value" else thoughts.vote
        await judge(ctx, different, cfg.judgements)
    return different
