"""Whether a problem's gold can be graded at all, which a run asks before it pays for samples."""

import threading

from rollout.config.grader import GraderConfig
from rollout.core.problem import Problem
from rollout.errors import RequestError
from rollout.grading.contract import Grader
from rollout.grading.graders import build_grader

_tasks: dict[GraderConfig, Grader] = {}
_lock = threading.Lock()  # A session prepares its concurrent runs in threads.


def ungradable(config: GraderConfig, problem: Problem) -> str | None:
    """Why no answer to the problem could be judged, and the cure; None if one could.

    A missing gold is no fault, and a user's function is trusted with any gold. A formula is parsed
    in a child process, under the grader's limits. That process serves later calls too, until
    `end_checks` is called or this process ends.
    """
    with _lock:
        if config not in _tasks:
            _tasks[config] = build_grader(config)
        try:
            return _tasks[config].ungradable(problem)
        except RequestError as error:  # It would fail the problem in the same way later.
            return str(error)


def end_checks() -> None:
    """End the child processes that `ungradable` started. It starts new ones if it needs them."""
    with _lock:
        while _tasks:
            _tasks.popitem()[1].close()
