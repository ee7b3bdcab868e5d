"""What the graders share that judge an output by its final answer alone."""

from typing import get_args

from rollout.core.grading import Verdict
from rollout.core.problem import Problem
from rollout.grading.contract import Attempt, Grade, Grader

_GRADES = {verdict: Grade(verdict) for verdict in get_args(Verdict)}


class ByAnswer(Grader):
    """It is shown neither an attempt's text nor its row, and equal answers share one grade."""

    reads_text = False
    concurrency = 256

    def load_ahead(self) -> None:
        """Get ready, in the background, whatever a rare answer would have to wait for."""

    async def grade(self, attempt: Attempt) -> Grade:
        problem = Problem("", attempt.problem, attempt.gold)
        return _GRADES[await self.verdict(problem, attempt.answer)]

    async def verdict(self, problem: Problem, answer: str | None) -> Verdict:
        raise NotImplementedError
