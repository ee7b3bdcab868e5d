"""Whether a problem's gold can be graded at all, which a run asks before it pays for samples."""

from rollout.base.plugins import is_plugin, load
from rollout.config.grader import GraderConfig
from rollout.core.problem import Problem
from rollout.grading.contract import GradingTask
from rollout.grading.graders import GRADERS

_tasks: dict[GraderConfig, GradingTask] = {}


def ungradable(config: GraderConfig, problem: Problem) -> str | None:
    """Why no answer to the problem could be judged, and the cure; None if one could.

    A missing gold is no fault, and a user's grader is trusted with any gold. A formula is parsed
    in a child process, under the grader's limits. That process serves later calls too, until
    `end_checks` is called or this process ends.
    """
    if is_plugin(config.name):
        return None
    if config not in _tasks:
        _tasks[config] = load("grader.name", config.name, GRADERS)(config)
    return _tasks[config].ungradable(problem)


def end_checks() -> None:
    """End the child processes that `ungradable` started. It starts new ones if it needs them."""
    while _tasks:
        _tasks.popitem()[1].close()
