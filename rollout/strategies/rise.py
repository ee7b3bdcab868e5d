"""RISE's data (Qu et al., 2024): after a wrong attempt comes a better one, until one is right."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rollout.base.checks import within
from rollout.config.fields import added
from rollout.config.strategy import MAX_N, Bounds, Needs, StrategyConfig, Structure
from rollout.context.context import Context
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.strategies.history import Exchange, ask_again, check_feedback, follow_up

_OWN_TRIES = 16


@dataclass(frozen=True)
class RiseConfig(StrategyConfig):
    n: int = 1
    """Chains of attempts."""
    turns: int = 2
    best_of: int | None = None
    """Tries at each later turn. By default 16 of the model's own, or one of the teacher's."""
    window: int = 2
    feedback: bool = added(False, before=False)
    """Whether the model sees what the grader said of its attempts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within("turns", self.turns, 2, MAX_N)
        within("best_of", self.best_of, 1, MAX_N)
        within("window", self.window, 1, MAX_N)

    def needs(self) -> Needs:
        prompts = ("revise", "feedback") if self.feedback else ("revise",)
        return Needs(gold=True, teacher=True, parallel=self.n > 1, prompts=prompts)

    def structure(self) -> Structure:
        return Structure(revises=True)

    def check(self, fingerprint: Mapping[str, Any]) -> None:
        if self.feedback:
            check_feedback(fingerprint)
        role = "teacher" if "teacher.engine" in fingerprint else "generator"
        greedy = not fingerprint[f"{role}.temperature"] or fingerprint[f"{role}.top_k"] == 1
        if greedy and self.tries(role == "teacher") > 1:
            raise UsageError(
                f"the {role} decodes greedily, so its tries at a turn would all be the same; "
                f"raise {role}.temperature, or set strategy.best_of=1"
            )

    def tries(self, has_teacher: bool) -> int:
        return self.best_of or (1 if has_teacher else _OWN_TRIES)

    def bounds(self, steps: int) -> Bounds:
        most = self.n * (1 + (self.turns - 1) * self.tries(has_teacher=False))
        return Bounds(most, most)


async def rise(ctx: Context, cfg: RiseConfig) -> list[Sample]:
    """Only first attempts are candidates, since the gold chooses the later ones."""

    async def chain(index: int) -> Sample:
        attempts = await ctx.sample(1, start=index)
        await ctx.grade(attempts)
        while attempts[-1].correct is False and len(attempts) < cfg.turns:
            history = [ask_again(ctx, last, cfg.feedback) for last in attempts[-cfg.window :]]
            attempts.append(await _improve(ctx, cfg, history, index, len(attempts)))
        return attempts[0]

    return list(await asyncio.gather(*map(chain, range(cfg.n))))


async def _improve(
    ctx: Context, cfg: RiseConfig, history: list[Exchange], chain: int, turn: int
) -> Sample:
    """The first right try is as good as the best of all, so they come in doubling waves."""
    teacher, tries = ctx.has_teacher, list[Sample]()
    origin, most = "teacher" if teacher else "revision", cfg.tries(teacher)
    while len(tries) < most and not any(sample.correct for sample in tries):
        wave = range(len(tries), min(2 * len(tries) or 1, most))
        tries += await asyncio.gather(
            *(
                follow_up(ctx, history, (chain, turn, k), origin=origin, teacher=teacher)
                for k in wave
            )
        )
        await ctx.grade(tries[wave.start :])
    best = max(tries, key=lambda sample: (sample.correct is True, sample.verdict == "wrong"))
    for sample in tries:
        sample.pruned = sample is not best
    return best
