"""Step labels from rollouts (Wang et al., 2023): a step is as good as what can follow from it."""

import asyncio
import math
from dataclasses import dataclass
from typing import Any

from rollout.base.checks import BadValue, one_of, within
from rollout.config.fields import added
from rollout.config.strategy import MAX_N, Bounds, Needs, StrategyConfig, Structure
from rollout.context.context import Context
from rollout.core.sample import Sample
from rollout.strategies.omega import omega
from rollout.strategies.prefixes import Prefixes, is_wrong

MAX_STEPS = 16


@dataclass(frozen=True)
class ShepherdConfig(StrategyConfig):
    """`n` solutions are sampled, unless the input supplies them."""

    rollouts: int = 8
    labels: str = "soft"
    """`hard` stops a step's rollouts at the first success."""
    search: str = "all"
    searches: int = 100
    """For `search=omega`."""
    skip_uniform: bool | None = None
    """Leave a problem unlabelled if its solutions are all right or all wrong. On for `omega`."""
    advantages: bool | None = None
    """By default, on when there is a completer and every step gets a soft label."""
    prover_k: int = 1
    """Advantages are those of a prover who takes the best of this many of the completer's tries."""
    give_up: bool = added(True, before=False)
    """Leave a problem whose solutions are all cut off, if one prefix's rollouts fare no better."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within("rollouts", self.rollouts, 1, MAX_N)
        within("searches", self.searches, 1, MAX_N)
        within("prover_k", self.prover_k, 1, self.rollouts)
        one_of("labels", self.labels, ("soft", "hard"))
        one_of("search", self.search, ("all", "binary", "omega"))
        if self.search == "omega" and self.labels == "hard":
            raise BadValue(
                "labels", "search=omega ranks prefixes by value, so it needs soft labels"
            )
        if self.advantages and not self.values_every_step:
            raise BadValue("advantages", "needs labels=soft and search=all")

    @property
    def values_every_step(self) -> bool:
        return self.labels == "soft" and self.search == "all"

    def needs(self) -> Needs:
        return Needs(gold=True, rollouts=self.rollouts, parallel=self.n > 1)

    def step_defaults(self) -> dict[str, Any]:
        """Behind finished thinking, a rollout only copies the answer. Every step is paid for."""
        return {"reasoning": True, "join_answer": True, "max_count": MAX_STEPS}

    def structure(self) -> Structure:
        searches = self.search != "all"
        return Structure(independent="sample", labels_steps=True, infers_labels=searches)

    def bounds(self, steps: int) -> Bounds:
        probes = steps if self.search == "all" else math.ceil(math.log2(steps))
        searched = self.searches if self.search == "omega" else self.n
        requests = self.n + searched * probes * self.rollouts
        return Bounds(requests, requests)


async def shepherd(ctx: Context, cfg: ShepherdConfig) -> list[Sample]:
    solutions = ctx.supplied() or await ctx.sample(cfg.n)
    await ctx.grade(solutions)
    skip = cfg.search == "omega" if cfg.skip_uniform is None else cfg.skip_uniform
    decided = [s.correct for s in solutions if is_wrong(s) or (s.correct and not s.cut_off)]
    if skip and len(decided) > 1 and len(set(decided)) == 1:
        for solution in solutions:
            solution.notes += ("skipped_uniform",)
        return solutions

    prefixes = Prefixes(ctx, cfg.rollouts, cfg.labels == "hard", cfg.search)
    for solution in solutions:
        prefixes.add(solution)
    advantages = cfg.advantages
    if advantages is None:
        advantages = ctx.has_completer and cfg.values_every_step

    searched = []
    if cfg.search == "omega":
        searched = await omega(ctx, prefixes, solutions, cfg.searches)
    elif cfg.search == "binary":
        await asyncio.gather(*map(prefixes.first_wrong, filter(is_wrong, solutions)))
    elif cfg.give_up and await _cannot_finish(prefixes, solutions):
        for solution in solutions:
            solution.notes += ("gave_up",)
    else:
        first = 0 if advantages else 1
        await asyncio.gather(
            *(prefixes.measure(s, steps) for s in solutions for steps in range(first, len(s.steps)))
        )
    await prefixes.finish()
    for solution in solutions + searched:
        prefixes.write_labels(solution, cfg.prover_k if advantages else None)
    return solutions


async def _cannot_finish(prefixes: Prefixes, solutions: list[Sample]) -> bool:
    """Spends one step's rollouts to find out, where every step's might be cut off."""
    divided = [solution for solution in solutions if len(solution.steps) > 1]
    if not divided or not all(solution.cut_off for solution in solutions):
        return False
    return not (await prefixes.measure(divided[0], 1)).graded
