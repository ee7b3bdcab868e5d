import asyncio
import json

import pytest

from rollout.config.grader import GraderConfig
from rollout.core.grading import GradeRequest, Output
from rollout.core.problem import Problem
from rollout.grading.grader import GraderEngine


@pytest.fixture(scope="module")
def grade():
    engine = GraderEngine(GraderConfig("code", program_seconds=0.5, sandboxes=1))

    def run(row, reply, finished=True):
        problem = Problem("p", row.get("prompt", ""), row=json.dumps(row))
        [graded] = asyncio.run(engine.run(GradeRequest(problem, (Output(reply, finished),))))
        return graded

    yield run
    asyncio.run(engine.close())
