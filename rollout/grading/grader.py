"""The engine that a grader replica hosts."""

import asyncio
from typing import overload

from rollout.config.grader import GraderConfig
from rollout.grading.contract import (
    Found,
    Graded,
    GradeRequest,
    Grouped,
    GroupRequest,
    Output,
    Task,
    Verdict,
)
from rollout.grading.graders import GRADERS
from rollout.grading.tasks.custom import Custom
from rollout.plugins import is_plugin, load
from rollout.serving import Capacity

LABELS: dict[Verdict, bool] = {"correct": True, "wrong": False, "unanswered": False}


class Grader:
    """Groups and judges outputs. A result depends on its request alone.

    Only work that cannot run away happens in this process. A request has at most one job in a
    child process at a time, so slow requests take turns, and the others never wait for them.
    """

    capacity = Capacity(requests=256)

    def __init__(self, config: GraderConfig) -> None:
        build = Custom if is_plugin(config.name) else load("grader.name", config.name, GRADERS)
        self._task: Task = build(config)
        self._judged = 0

    @property
    def progress(self) -> int:
        """Judgements finished: outputs read and graded, and comparisons made in a child."""
        return self._judged + self._task.progress

    @overload
    async def run(self, request: GroupRequest) -> tuple[Grouped, ...]: ...
    @overload
    async def run(self, request: GradeRequest) -> tuple[Graded, ...]: ...
    @overload
    async def run(
        self, request: GroupRequest | GradeRequest
    ) -> tuple[Grouped, ...] | tuple[Graded, ...]: ...
    async def run(
        self, request: GroupRequest | GradeRequest
    ) -> tuple[Grouped, ...] | tuple[Graded, ...]:
        if isinstance(request, GroupRequest):
            return await self._group(request)
        return await self._grade(request)

    async def close(self) -> None:
        await asyncio.to_thread(self._task.close)

    async def _group(self, request: GroupRequest) -> tuple[Grouped, ...]:
        found = [await self._extract(output, request.problem) for output in request.outputs]
        answers = list(dict.fromkeys(one.answer for one in found if one))
        groups = dict(zip(answers, await self._task.group(answers), strict=True))
        self._judged += len(found)
        return tuple(
            Grouped(one.answer, groups[one.answer]) if one else Grouped(None, None) for one in found
        )

    async def _grade(self, request: GradeRequest) -> tuple[Graded, ...]:
        graded = []
        for output in request.outputs:
            answer, rule = await self._extract(output, request.problem.text) or (None, None)
            verdict = await self._task.judge(request.problem, output, answer)
            graded.append(Graded(answer, rule, verdict, LABELS.get(verdict)))
            self._judged += 1
        return tuple(graded)

    async def _extract(self, output: Output, problem: str) -> Found | None:
        await asyncio.sleep(0)  # A request of thousands of outputs must not hold the loop.
        return self._task.extract(output, problem)
