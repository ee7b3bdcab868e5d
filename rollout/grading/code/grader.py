"""`grader.name=code`."""

import json
import os
import platform
import sys
from contextlib import closing
from functools import partial
from typing import Any

from rollout.base.python_source import imported_modules
from rollout.config.grader import GraderConfig
from rollout.core.grading import Output
from rollout.core.problem import Problem
from rollout.core.reasoning import split_reasoning
from rollout.errors import RequestError, UsageError
from rollout.grading.code.extraction import asked_names, find_programs
from rollout.grading.code.inside.job import Job, Limits
from rollout.grading.code.inside.kernel import MACHINES
from rollout.grading.code.judging import Run, judge
from rollout.grading.code.pool import SandboxPool
from rollout.grading.code.sandbox import Ran, Sandbox, SandboxFault
from rollout.grading.contract import Attempt, Found, Grade, Grader, checked_grade
from rollout.problems.code_tests import Asserts, Cases, read_tests, with_plain_spaces
from rollout.problems.row import Row

_MOST_SANDBOXES = 4
_CURE = (
    "Install bubblewrap (apt-get install bubblewrap) on every node, and let it make user "
    "namespaces. In Docker, pass --security-opt seccomp=unconfined --security-opt "
    "apparmor=unconfined. In Kubernetes, set seccompProfile and appArmorProfile to Unconfined. On "
    "Ubuntu, run sysctl kernel.apparmor_restrict_unprivileged_userns=0"
)
_PROCESS_LIMIT_TEST = """
import threading
threading.stack_size(1 << 18)
started = 0
try:
    while started < {most} + 8:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        started += 1
except RuntimeError:
    pass
assert {most} // 2 < started < {most}, f"{{started}} threads started"
"""


class Code(Grader):
    """A program is right if it passes all of its row's tests."""

    prompt = (
        "{{ problem }}\n\n"
        "Solve this in Python 3. If no function is named above, read standard input and print the "
        "result. End your reply with the complete code in one ```python block."
    )

    def __init__(self, config: GraderConfig) -> None:
        super().__init__(config)
        size = config.sandboxes or min(os.cpu_count() or 1, _MOST_SANDBOXES)
        self.concurrency = 8 * size
        self._pool = SandboxPool(size, _limits(config), config.packages)
        self._runs = 0

    @classmethod
    def check(cls, config: GraderConfig) -> None:
        refusal = "grader.name: code runs programs only in a sandbox"
        if sys.platform != "linux" or platform.machine() not in MACHINES:
            raise UsageError(f"{refusal}, which needs Linux on {' or '.join(MACHINES)}")
        limits = _limits(config)._replace(cpu_seconds=60)
        imports = "".join(f"import {name}\n" for name in config.packages)
        try:
            with closing(Sandbox(limits, config.packages)) as sandbox:
                limited = sandbox.run(
                    Job("", tests=_PROCESS_LIMIT_TEST.format(most=limits.processes))
                )
                imported = sandbox.run(Job(imports, tests=""))
        except SandboxFault as fault:
            raise UsageError(f"{refusal}, and {fault}. {_CURE}") from None
        if not limited.completed:
            raise UsageError(
                f"{refusal}, which failed its test of the limit on processes "
                f"({limited.report.error}). It needs Linux 5.14 or later, and a Python whose files "
                "every user may read"
            )
        if not imported.completed:
            raise UsageError(
                f"grader.packages: they do not load in the sandbox ({imported.report.error}); "
                "list what they import too, and allow enough grader.memory_mb"
            )

    def ungradable(self, problem: Problem) -> str | None:
        try:
            tests = _tests(json.loads(problem.row))
        except RequestError as error:
            return str(error)
        if isinstance(tests, Cases):
            return None
        needed = imported_modules(tests.prelude) | imported_modules(tests.source)
        available = {*sys.stdlib_module_names, *self.config.packages, "solution", "__main__"}
        if missing := sorted(needed - available):
            return f"its tests import {missing[0]}; add that to grader.packages"
        return None

    def extract(self, output: Output, problem: str) -> Found | None:
        response = split_reasoning(output.text).response
        programs = find_programs(response, output.finished, asked_names(problem))
        return Found(programs[0], "code") if programs else None

    async def grade(self, attempt: Attempt) -> Grade:
        # Feedback quotes the program, which may have said what cannot be stored.
        return checked_grade(await self._pool.use(partial(self._grade, attempt)))

    @property
    def progress(self) -> int:
        return self._runs

    def close(self) -> None:
        self._pool.close()

    def _grade(self, attempt: Attempt, sandbox: Sandbox) -> Grade:
        def run(job: Job) -> Ran:
            self._runs += 1
            return sandbox.run(job)

        tests = _tests(attempt.row)
        grade = _judge_reply(attempt.text, attempt.finished, tests, run)
        plain = with_plain_spaces(attempt.text)
        if grade.verdict is True or plain == attempt.text:
            return grade
        # Odd spaces may be the model's own, or come from its prompt or from a file of outputs.
        if _judge_reply(plain, attempt.finished, tests, run).verdict is True:
            cause = "The program has no-break or invisible spaces, and passes with plain ones."
            return Grade(None, feedback=cause)
        return grade


def _judge_reply(reply: str, finished: bool, tests: Asserts | Cases, run: Run) -> Grade:
    # The tests say which function is wanted more surely than the problem's text does.
    programs = find_programs(reply, finished, tests.names)
    if not programs:
        return Grade("unanswered", feedback="The reply holds no Python code.")
    likeliest, *others = programs
    grade = judge(likeliest, tests, run)
    if grade.verdict is False and any(judge(other, tests, run).verdict for other in others):
        return Grade(None, feedback="The reply holds a program that passes and one that fails.")
    return grade


def _limits(config: GraderConfig) -> Limits:
    return Limits(config.program_seconds, config.memory_mb << 20)


def _tests(row: dict[str, Any]) -> Asserts | Cases:
    try:
        tests = read_tests(Row(row, ""))
    except UsageError as error:
        raise RequestError(str(error)) from error
    if tests is None:
        raise RequestError(
            "the row has no tests; give it test with entry_point, test_list, or inputs and outputs"
        )
    return tests
