"""Runs a program against its tests, and says which one failed."""

import ast
import json
import signal
from collections.abc import Callable
from dataclasses import replace

from rollout.base.python_source import parsed
from rollout.grading.code.comparison import same_output, same_value
from rollout.grading.code.extraction import as_whole_program, example_line
from rollout.grading.code.inside.job import Job
from rollout.grading.code.sandbox import Ran
from rollout.grading.contract import Grade
from rollout.problems.code_tests import Asserts, Case, Cases

Run = Callable[[Job], Ran]

_LONGEST_QUOTE = 500
_CALL_PRELUDE = """\
import bisect, collections, functools, heapq, itertools, math, re, string, sys
from collections import Counter, OrderedDict, defaultdict, deque
from typing import *
"""
"""The signatures that LeetCode's problems start from use these with no import."""
_OVERRUNS = {
    "time": "The program ran out of time.",
    "memory": "The program ran out of memory.",
    "output": "The program wrote too much.",
}


def judge(program: str, tests: Asserts | Cases, run: Run) -> Grade:
    """It stops at the first test that fails."""
    if isinstance(tests, Asserts):
        return _judge_asserts(program, tests, run)
    job = Job(program)
    if tests.function:
        example = example_line(program, {*tests.names, "Solution"})
        job = Job(program, prelude=_CALL_PRELUDE, example_line=example, function=tests.function)
    for number, case in enumerate(tests.cases, 1):
        failure = _call(job, case, run) if tests.function else _script(job, case, run)
        if failure:
            heading = f"Test {number} of {len(tests.cases)} failed."
            return replace(failure, feedback=f"{heading}\n{failure.feedback}")
    return Grade(True)


def _judge_asserts(program: str, tests: Asserts, run: Run) -> Grade:
    program = as_whole_program(program, tests.prelude, tests.names)
    example = example_line(program, tests.names)
    ran = run(Job(program, prelude=tests.prelude, example_line=example, tests=tests.source))
    if ran.completed:
        return Grade(True)
    if test := _statement_at(tests.source, ran.test_line):
        return _failure(ran, f"This test failed:\n{_quoted(test)}")
    return _failure(ran, "The program failed before any test.")


def _script(job: Job, case: Case, run: Run) -> Grade | None:
    ran = run(job._replace(stdin=case.given))
    [expected] = case.accepted
    if ran.status == 0 and same_output(ran.stdout, expected):
        return None
    test = f"Input:\n{_quoted(case.given)}\nExpected output:\n{_quoted(expected)}"
    if ran.status != 0:
        return _failure(ran, test)
    return Grade(False, feedback=f"{test}\nThe program's output:\n{_quoted(ran.stdout)}")


def _call(job: Job, case: Case, run: Run) -> Grade | None:
    ran = run(job._replace(arguments=case.given))
    try:
        returned = json.loads(ran.report.returned)
    except (ValueError, RecursionError):
        return Grade(None, feedback="The result is too large to compare.")
    if ran.completed and any(same_value(returned, each) for each in case.accepted):
        return None
    arguments, expected = repr(json.loads(case.given))[1:-1], repr(case.accepted[0])
    test = f"{job.function}({_quoted(arguments)}) should return {_quoted(expected)}"
    if not ran.completed:
        return _failure(ran, test)
    return Grade(False, feedback=f"{test}\nIt returned {_quoted(repr(returned))}")


def _failure(ran: Ran, test: str) -> Grade:
    """No label is given where the program might have been right in another sandbox."""
    if ran.was_killed:
        return Grade(None, feedback=f"{test}\nThe program was killed twice, and not by a limit.")
    if ran.overran:
        cause = _OVERRUNS[ran.overran]
    elif ran.report.missing_module:
        cause = f"The module {_quoted(ran.report.missing_module)} is not available."
        return Grade(None, feedback=f"{test}\n{cause}")
    elif ran.report.error:
        cause = _quoted(ran.report.error)
    elif ran.status is not None and ran.status < 0:
        cause = f"The program crashed: {signal.strsignal(-ran.status)}."
    else:
        cause = f"The program exited early, with status {ran.status}."
    return Grade(False, feedback=f"{test}\n{cause}")


def _statement_at(source: str, line: int) -> str | None:
    """The innermost statement that holds the line."""
    tree = parsed(source)
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)] if tree else []
    holding = [each for each in statements if each.lineno <= line <= (each.end_lineno or 0)]
    return ast.unparse(holding[-1]) if holding else None


def _quoted(text: str) -> str:
    text = text.rstrip()
    if len(text) <= _LONGEST_QUOTE:
        return text
    return f"{text[:_LONGEST_QUOTE]}... ({len(text):,} characters in all)"
