"""Synchronous calls to a grader."""

import asyncio

from rollout.core.grading import GradeRequest, GroupRequest, Output
from rollout.core.problem import Problem


def boxed(answer):
    return rf"So we get $\boxed{{{answer}}}$."


def grading(gold, *texts, problem="", row="{}", finished=True):
    outputs = tuple(Output(text, finished) for text in texts)
    return GradeRequest(Problem("p", problem, gold, row), outputs)


def grade(grader, gold, text, **details):
    return asyncio.run(grader.run(grading(gold, text, **details)))[0]


def groups(grader, *texts, problem=""):
    request = GroupRequest(tuple(map(Output, texts)), problem)
    return [one.group for one in asyncio.run(grader.run(request))]
