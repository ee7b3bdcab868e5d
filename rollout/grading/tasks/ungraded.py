"""The `none` and `judge` graders, as far as a grader replica takes part in them."""

import json

from rollout.core.problem import Problem
from rollout.grading.contract import Attempt, Grade, Grader
from rollout.prompts import required_fields


class Ungraded(Grader):
    """Prompts go as they are written, and outputs get no answer and no label."""

    concurrency = 256

    async def grade(self, attempt: Attempt) -> Grade:
        return Grade("no_gold")


class LeftToJudge(Ungraded):
    """The verdicts come from a model role. See `context/model_judge.py`."""

    def ungradable(self, problem: Problem) -> str | None:
        for name in required_fields(self.config.rubric or ""):
            if json.loads(problem.row).get(name) is None:
                return f'grader.rubric shows the column "{name}", in which this row has nothing'
        return None
