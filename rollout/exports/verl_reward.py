"""A reward function for verl that is the run's own grader, for rows of the source `rollout`."""

import asyncio
import json
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

from rollout.config.grader import GraderConfig
from rollout.core.grading import GradeRequest, Output
from rollout.core.problem import Problem
from rollout.core.replies import concludes, ends_a_sentence
from rollout.grading.grader import GraderEngine

_starting = threading.Lock()


def compute_score(
    data_source: str, solution_str: str, ground_truth: str, extra_info: Mapping[str, Any], **_: Any
) -> float:
    """1 for a right answer, and else 0. Any thread may call it."""
    problem = Problem(
        extra_info["problem_id"], extra_info["problem"], ground_truth or None, extra_info["row"]
    )
    # verl does not say whether a text was cut off. A program's tests show that.
    is_code = json.loads(extra_info["grader"])["name"] == "code"
    finished = is_code or concludes(solution_str) or ends_a_sentence(solution_str)
    with _starting:
        grader, loop = _serving(extra_info["grader"])
    request = GradeRequest(problem, (Output(solution_str, finished),))
    [graded] = asyncio.run_coroutine_threadsafe(grader.run(request), loop).result()
    return 1.0 if graded.correct else 0.0


@cache
def _serving(settings: str) -> tuple[GraderEngine, asyncio.AbstractEventLoop]:
    """A grader and the loop that it runs on, which last as long as the process."""
    grader, loop = GraderEngine(GraderConfig(**json.loads(settings))), asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return grader, loop
