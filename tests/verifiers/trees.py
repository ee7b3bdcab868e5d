"""Beam trees of made-up steps, scored round by round as a search would."""

import asyncio
import random

from rollout.core.scoring import ScoreRequest

PROBLEMS = ("Ada has 6 stamps and gets 5 more. How many has she?", "What is $\\frac{1}{2}$ of 14?")


def made_up_step(rng):
    a, b = rng.randrange(4), rng.randrange(99)
    return rng.choice(["So {} + {} is the sum.", "Take {} from {}.\nThat is all."]).format(a, b)


async def search(verifier, *, beams=2, width=2, depth=4):
    """Every request of a beam search on each problem, all at once, with its result."""
    scored = []

    async def one_problem(problem):
        rng, parents = random.Random(problem), [((), ())]
        for _ in range(depth):
            requests = [
                ScoreRequest(problem, (*steps, made_up_step(rng)), False, known)
                for steps, known in parents
                for _ in range(beams * width // len(parents))
            ]
            results = await asyncio.gather(*map(verifier.run, requests))
            children = list(zip(requests, results, strict=True))
            scored.extend(children)
            parents = [(r.steps, s.step_scores or ()) for r, s in rng.sample(children, beams)]

    await asyncio.gather(*map(one_problem, PROBLEMS))
    return scored
