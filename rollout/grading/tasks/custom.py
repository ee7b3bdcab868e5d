"""The user's own `package.module:function`. Answers are found and grouped as `math` does."""

import asyncio
import json

from rollout.config.grader import GraderConfig
from rollout.core.grading import Output, Verdict
from rollout.core.problem import Problem
from rollout.core.reasoning import split_reasoning
from rollout.grading.contract import Attempt, Overran
from rollout.grading.sandbox import Sandbox
from rollout.grading.tasks.math import Math


class Custom(Math):
    reads_text = True

    def __init__(self, config: GraderConfig) -> None:
        super().__init__(config)
        self._function = Sandbox(config.name, config)

    async def judge(self, problem: Problem, output: Output, answer: str | None) -> Verdict:
        text, row = split_reasoning(output.text).response, json.loads(problem.row)
        attempt = Attempt(text, output.finished, answer, problem.text, problem.gold, row)
        result = await asyncio.wrap_future(self._function.submit(attempt))
        if isinstance(result, Overran):
            return "timeout"
        if result is None:
            return "undecided"
        return "correct" if result else "unanswered" if answer is None else "wrong"

    def close(self) -> None:
        super().close()
        self._function.close()
