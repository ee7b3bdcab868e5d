"""The table of graders. Importing it loads none of them."""

import inspect
import sys
import threading
from contextlib import nullcontext, redirect_stdout
from typing import Any

from rollout.base.hashing import digest
from rollout.base.plugins import Pinned, is_plugin, load
from rollout.config.fingerprint import identity
from rollout.config.grader import GraderConfig
from rollout.errors import UsageError
from rollout.grading.contract import Grader
from rollout.prompts import AS_WRITTEN, MATHS, fill

GRADER_VERSION = 3
"""Raised whenever some output would get another answer, group or verdict than before."""

GRADERS = {
    "math": "rollout.grading.tasks.math:Math",
    "choice": "rollout.grading.tasks.choice:Choice",
    "exact": "rollout.grading.tasks.exact:Exact",
    "game24": "rollout.grading.tasks.game24:Game24",
    "code": "rollout.grading.code.grader:Code",
    "none": "rollout.grading.tasks.ungraded:Ungraded",
    "judge": "rollout.grading.tasks.ungraded:LeftToJudge",
}

_REDIRECTING = threading.RLock()


def check_grader(config: GraderConfig) -> None:
    """Raise `UsageError` unless `config` names a grader that can work on this machine."""
    check_grader_form(config)
    code = _load(config)
    if isinstance(code, type) and issubclass(code, Grader):
        code.check(config)


def check_grader_form(config: GraderConfig) -> None:
    """Raise `UsageError` unless `config` names a grader, or a function that can serve as one."""
    code = _load(config)
    if isinstance(code, type):
        if not issubclass(code, Grader) or code.grade is Grader.grade:
            fix = "derive it from rollout.Grader, and write its method grade(self, attempt)"
            raise UsageError(f'grader.name: the class "{config.name}" is no grader; {fix}')
        if not inspect.iscoroutinefunction(code.group):
            raise UsageError(f'grader.name: write the method group of "{config.name}" as async def')
        if fill(code.prompt, problem="") == code.prompt:
            raise UsageError(f'grader.name: the prompt of "{config.name}" lacks {AS_WRITTEN}')
        return
    try:
        inspect.signature(code).bind(None)
    except (TypeError, ValueError) as error:
        fix = "write it as def grade(attempt) -> bool | None"
        raise UsageError(f'grader.name: cannot call "{config.name}": {error}; {fix}') from error


def default_prompt(config: GraderConfig) -> str:
    """The `solve` template that the grader brings. A function finds answers as `math` does."""
    code = _load(config)
    return code.prompt if isinstance(code, type) and issubclass(code, Grader) else MATHS


def grader_identity(config: GraderConfig) -> str:
    """Differs whenever a grade may, by the settings, this release or the user's code."""
    pin = config.name.pin if isinstance(config.name, Pinned) else None
    return digest(identity(config), str(GRADER_VERSION), pin.version if pin else "")


def build_grader(config: GraderConfig) -> Grader:
    if is_plugin(config.name):
        from rollout.grading.tasks.custom import Custom

        return Custom(config)
    grader: Grader = _load(config)(config)
    return grader


def _load(config: GraderConfig) -> Any:
    will_import = is_plugin(config.name) and config.name.partition(":")[0] not in sys.modules
    # A user's module may print as it loads.
    with _REDIRECTING, redirect_stdout(sys.stderr) if will_import else nullcontext():
        return load("grader.name", config.name, GRADERS)
