"""A verifier that needs no model: it knows the built-in problems, and errs by a stated noise."""

import math
from statistics import NormalDist

from rollout.base.hashing import hash63
from rollout.config.verifier import VerifierConfig
from rollout.core.scoring import ScoreRequest, Scores
from rollout.engines.simulated import STEP_RESULT, SimulatedClock
from rollout.problems import arithmetic
from rollout.serving import Capacity
from rollout.verifiers.aggregation import aggregate

_NORMAL = NormalDist()


class SimulatedVerifier:
    def __init__(self, config: VerifierConfig) -> None:
        self._config = config
        self.capacity = Capacity(config.max_requests or 256)
        self._clock = SimulatedClock(self.capacity.requests, config.simulation.token_seconds)

    @property
    def progress(self) -> int:
        return self._clock.progress

    async def close(self) -> None:
        """There is nothing to release."""

    async def run(self, request: ScoreRequest) -> Scores:
        lengths = [len(text.split()) for text in (request.problem, *request.steps)]
        if sum(lengths) > (self._config.context_length or math.inf):
            return Scores("too_long", None, None, 0)
        task = arithmetic.parse(request.problem)
        truth = list(task.values) if task else []
        results: list[int] = []
        scores, state = [], hash63(request.problem)
        for step in request.steps:
            results += map(int, STEP_RESULT.findall(step))
            # The noise depends on the text alone, as a real model's mistakes do.
            state = hash63(f"{state} {step}")
            noise = _NORMAL.inv_cdf(((state >> 12) + 0.5) / 2**51) * self._config.simulation.noise
            logit = noise + (2 if results == truth[: len(results)] else -2)
            scores.append(0.5 + 0.5 * math.tanh(logit / 2))
        cached = sum(lengths[: len(request.known) + 1]) if request.known else 0
        await self._clock.spend(sum(lengths) - cached)
        score = aggregate(self._config.aggregate or "last", scores)
        return Scores("scored", score, tuple(scores), sum(lengths) - cached, cached)
