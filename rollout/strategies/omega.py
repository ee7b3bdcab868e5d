"""OmegaPRM (Luo et al., 2024): wrong rollouts from promising prefixes are searched in turn."""

import math
from dataclasses import dataclass

from rollout.context.context import Context
from rollout.core.sample import Sample
from rollout.strategies.prefixes import Counts, Prefixes, is_wrong

ALPHA, BETA, LENGTH, EXPLORATION = 0.5, 0.9, 500, 0.125


@dataclass(eq=False)
class _State:
    steps: int
    value: float
    wrong: list[Sample]
    visits: int = 0


async def omega(
    ctx: Context, prefixes: Prefixes, solutions: list[Sample], searches: int
) -> list[Sample]:
    """Search wrong rollouts, the likeliest to fool a verifier first. Gives the new ones."""
    root = Counts()
    for solution in solutions:
        root.add(solution)
    wrong = [s for s in solutions if is_wrong(s)]
    states = [_State(0, root.successes / root.rollouts, wrong)]
    seen: set[int] = set()
    searched = []
    for visits in range(searches):

        def priority(choice: tuple[_State, Sample], visits: int = visits) -> float:
            state, rollout = choice
            words = sum(len(step.split()) for step in rollout.steps[state.steps :])
            promise = ALPHA ** (1 - state.value) * BETA ** (words / LENGTH)
            return float(promise + EXPLORATION * math.sqrt(visits) / (1 + state.visits))

        choices = [(state, rollout) for state in states for rollout in state.wrong]
        if not choices:
            break
        state, rollout = max(choices, key=priority)
        state.wrong.remove(rollout)
        state.visits += 1
        if state.steps:
            prefixes.add(ctx.keep(rollout))
            searched.append(rollout)
        for steps in await prefixes.first_wrong(rollout, right=state.steps):
            counts = await prefixes.measure(rollout, steps)
            if counts.successes and id(counts) not in seen:
                seen.add(id(counts))
                longer = [r for r in counts.wrong if len(r.steps) > steps]
                states.append(_State(steps, counts.successes / counts.rollouts, longer))
    return searched
