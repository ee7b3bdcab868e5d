"""What the graders share that judge an output by its final answer alone."""

from rollout.core.grading import Verdict
from rollout.core.problem import Problem
from rollout.grading.contract import Attempt, Grade, Grader


class ByAnswer(Grader):
    reads_text = False
    concurrency = 256

    async def grade(self, attempt: Attempt) -> Grade:
        problem = Problem("", attempt.problem, attempt.gold)
        return Grade(await self.verdict(problem, attempt.answer))

    async def verdict(self, problem: Problem, answer: str | None) -> Verdict:
        raise NotImplementedError
