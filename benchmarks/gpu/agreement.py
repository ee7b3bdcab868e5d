"""Whether a verifier gives the same scores on vLLM and on transformers, in bfloat16."""

import asyncio
import math
import time
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Any, NamedTuple

from benchmarks.gpu.trial import Trial, Turns
from benchmarks.gpu.vocabulary import random_steps
from benchmarks.harness import Timed
from benchmarks.runs import Workload
from rollout.core.problem import Problem
from rollout.core.scoring import ScoreRequest
from rollout.verifiers import build_verifier

ENGINES = ("vllm", "transformers")
TOLERANCE = 0.25
"""Of `Gap.relative`. Unrelated scores would give 1.4."""
_STEPS = 8


class Gap(NamedTuple):
    largest: float
    """Between two scores."""
    relative: float
    """In log-odds: the root mean square of the differences, over the scores' standard deviation.

    Random weights give scores in a narrow range, where a bound on the difference alone says little.
    """

    @classmethod
    def between(cls, ours: Sequence[float], theirs: Sequence[float]) -> "Gap":
        if not all(0 < score < 1 for score in (*ours, *theirs)):
            return cls(math.nan, math.inf)
        pairs = list(zip(ours, theirs, strict=True))
        error = math.sqrt(fmean((_log_odds(a) - _log_odds(b)) ** 2 for a, b in pairs))
        spread = pstdev(map(_log_odds, theirs))
        return cls(max(abs(a - b) for a, b in pairs), error / spread if spread else math.inf)


def _log_odds(score: float) -> float:
    return math.log(score / (1 - score))


def score(engine: str, trial: Trial) -> Turns:
    on_cpu = engine == "transformers" and trial.setup().simulated
    verifier = {"model": trial.model("verifier"), "format": "rlhflow", "dtype": "bfloat16"}
    workload = Workload(
        4 if trial.small else 64,
        generator={"engine": "simulated"},  # A config needs one. It is never built.
        verifier=verifier | {"engine": engine, "gpus": 0 if on_cpu else 1},
    )
    yield engine, asyncio.run(_score_all(workload.config.verifier, workload.problems(0)))


async def _score_all(config: Any, problems: list[Problem]) -> Timed:
    async def step_scores(problem: Problem) -> Sequence[float]:
        """The second half is read on top of the cached first, as in a search."""
        steps = tuple(random_steps(_STEPS, problem.id))
        start = await verifier.run(ScoreRequest(problem.text, steps[: _STEPS // 2], False))
        whole = await verifier.run(ScoreRequest(problem.text, steps, known=start.step_scores))
        return whole.step_scores

    verifier = await asyncio.to_thread(build_verifier, config)
    try:
        began = time.perf_counter()
        solutions = await asyncio.gather(*map(step_scores, problems))
        scores = [score for solution in solutions for score in solution]
        return Timed(len(scores), "scores", time.perf_counter() - began, output=scores)
    finally:
        await verifier.close()
