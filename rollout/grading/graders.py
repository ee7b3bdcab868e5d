"""The table of graders. Importing it loads none of them."""

import inspect
import sys
import threading
from contextlib import nullcontext, redirect_stdout

from rollout.base.plugins import is_plugin, load
from rollout.config.grader import GraderConfig
from rollout.errors import UsageError

GRADER_VERSION = 2
"""Raised whenever some output would get another answer, group or verdict than before."""

GRADERS = {
    "math": "rollout.grading.tasks.math:Math",
    "choice": "rollout.grading.tasks.choice:Choice",
    "exact": "rollout.grading.tasks.exact:Exact",
    "game24": "rollout.grading.tasks.game24:Game24",
}

_REDIRECTING = threading.RLock()


def check_grader(config: GraderConfig) -> None:
    """Raise `UsageError` unless `config` names a grader, or a function that can serve as one."""
    will_import = is_plugin(config.name) and config.name.partition(":")[0] not in sys.modules
    # A user's module may print as it loads.
    with _REDIRECTING, redirect_stdout(sys.stderr) if will_import else nullcontext():
        function = load("grader.name", config.name, GRADERS)
    if not is_plugin(config.name):
        return
    fix = "write it as def grade(attempt) -> bool | None"
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError) as error:
        raise UsageError(f'grader.name: cannot call "{config.name}": {error}; {fix}') from error
    if inspect.iscoroutinefunction(function):
        raise UsageError(f'grader.name: "{config.name}" is async; {fix}')
