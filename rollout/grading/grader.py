"""The engine that a grader replica hosts."""

import asyncio
from collections.abc import Iterable
from typing import overload

from rollout.base.plugins import is_plugin, load
from rollout.config.grader import GraderConfig
from rollout.core.control_tokens import spelt_control
from rollout.core.grading import (
    Graded,
    GradeRequest,
    Grouped,
    GroupRequest,
    Output,
    Reviewed,
    ReviewRequest,
    Verdict,
)
from rollout.core.problem import Problem
from rollout.core.reasoning import split_reasoning
from rollout.grading.contract import Found, GradingTask
from rollout.grading.gold_text import UnreadableGold
from rollout.grading.graders import GRADERS
from rollout.grading.pace import Pace
from rollout.grading.tasks.custom import Custom
from rollout.serving import Capacity

LABELS: dict[Verdict, bool] = {"correct": True, "wrong": False, "unanswered": False}


class Grader:
    """Groups and judges outputs. A result depends on its request alone.

    Only work that cannot run away happens in this process. A request has at most one job in a
    child process at a time, so slow requests take turns, and the others never wait for them.
    """

    capacity = Capacity(requests=256)

    def __init__(self, config: GraderConfig, in_a_run: bool = False) -> None:
        """A run checks its golds first. One that it missed must not fail on every resume."""
        self._in_a_run = in_a_run
        build = Custom if is_plugin(config.name) else load("grader.name", config.name, GRADERS)
        self._task: GradingTask = build(config)
        self._judged = 0
        self._pace = Pace()

    @property
    def progress(self) -> int:
        """Judgements finished: outputs read and graded, and comparisons made in a child."""
        return self._judged + self._task.progress

    @overload
    async def run(self, request: GroupRequest) -> tuple[Grouped, ...]: ...
    @overload
    async def run(self, request: GradeRequest) -> tuple[Graded, ...]: ...
    @overload
    async def run(self, request: ReviewRequest) -> Reviewed: ...
    async def run(
        self, request: GroupRequest | GradeRequest | ReviewRequest
    ) -> tuple[Grouped, ...] | tuple[Graded, ...] | Reviewed:
        outputs = request.outputs
        if isinstance(request, GroupRequest):
            return await self._group(await self._extract(outputs, request.problem))
        found = await self._extract(outputs, request.problem.text)
        if isinstance(request, GradeRequest):
            return await self._grade(request.problem, zip(outputs, found, strict=True))
        ungraded = ((outputs[index], found[index]) for index in request.ungraded)
        graded = await self._grade(request.problem, ungraded)
        return Reviewed(await self._group(found), graded)

    async def close(self) -> None:
        await asyncio.to_thread(self._task.close)

    async def _extract(self, outputs: Iterable[Output], problem: str) -> list[Found | None]:
        found = []
        for output in outputs:
            await self._pace.share()
            found.append(None if _suspect(output, problem) else self._task.extract(output, problem))
        return found

    async def _group(self, found: list[Found | None]) -> tuple[Grouped, ...]:
        # An answer with rivals votes as their list, which equals one of them only if all agree.
        listed = [", ".join((one.answer, *one.rivals)) if one else "" for one in found]
        answers = list(dict.fromkeys(filter(None, listed)))
        groups = dict(zip(answers, await self._task.group(answers), strict=True))
        self._judged += len(found)
        return tuple(
            Grouped(one.answer if one else None, groups.get(text))
            for one, text in zip(found, listed, strict=True)
        )

    async def _grade(
        self, problem: Problem, outputs: Iterable[tuple[Output, Found | None]]
    ) -> tuple[Graded, ...]:
        graded = []
        for output, found in outputs:
            await self._pace.share()
            answer, rule, rivals = found or (None, None, ())
            verdict: Verdict = "special_token"
            if found or not _suspect(output, problem.text):
                verdict = await self._judge(problem, output, answer)
            for rival in () if self._task.reads_text else rivals:
                if verdict in LABELS and await self._judge(problem, output, rival) != verdict:
                    verdict = "undecided"
            graded.append(Graded(answer, rule, verdict, LABELS.get(verdict)))
            self._judged += 1
        return tuple(graded)

    async def _judge(self, problem: Problem, output: Output, answer: str | None) -> Verdict:
        try:
            return await self._task.judge(problem, output, answer)
        except UnreadableGold:
            if self._in_a_run:
                return "undecided"
            raise


def _suspect(output: Output, problem: str) -> bool:
    """Whether the response holds a control token that nothing explains, and so may be thinking."""
    if output.special_token:
        return True
    text = output.text
    return bool(spelt_control(text, problem) and spelt_control(split_reasoning(text)[1], problem))
