"""The engine that a grader replica hosts."""

import asyncio
import json
import math
import time
from collections.abc import Awaitable, Iterable
from dataclasses import replace
from typing import cast, overload

from rollout.config.grader import GraderConfig
from rollout.core.control_tokens import spelt_control
from rollout.core.grading import (
    Graded,
    GradeOneRequest,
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
from rollout.grading.contract import Attempt, Found, Grade
from rollout.grading.gold_text import UnreadableGold
from rollout.grading.graders import build_grader, check_grader
from rollout.grading.pace import Pace
from rollout.grading.tasks.by_answer import ByAnswer
from rollout.serving import Capacity

LABELS: dict[Verdict, bool] = {"correct": True, "wrong": False, "unanswered": False}
LOAD_AHEAD_SECONDS = 20.0
"""A shorter run may never need a child. A longer one should not wait for one with its GPUs idle."""


class GraderEngine:
    """Groups and judges outputs. A result depends on its request alone.

    Only work that cannot run away happens in this process. A request has at most one job in a
    child process at a time, so slow requests take turns, and the others never wait for them.
    """

    def __init__(self, config: GraderConfig, in_a_run: bool = False) -> None:
        """A run checks its golds first. One that it missed must not fail on every resume."""
        self._in_a_run = in_a_run
        if in_a_run:
            check_grader(config)  # This may be another machine than the driver's.
        self._grader = build_grader(config)
        self.capacity = Capacity(requests=self._grader.concurrency)
        self._judged = 0
        self._load_at = time.monotonic() + LOAD_AHEAD_SECONDS if in_a_run else math.inf
        self._pace = Pace()

    @property
    def progress(self) -> int:
        """Judgements finished: outputs read and graded, and comparisons made in a child."""
        return self._judged + self._grader.progress

    @overload
    async def run(self, request: GroupRequest) -> tuple[Grouped, ...]: ...
    @overload
    async def run(self, request: GradeRequest) -> tuple[Graded, ...]: ...
    @overload
    async def run(self, request: ReviewRequest) -> Reviewed: ...
    @overload
    async def run(self, request: GradeOneRequest) -> Graded: ...
    async def run(
        self, request: GroupRequest | GradeRequest | ReviewRequest | GradeOneRequest
    ) -> tuple[Grouped, ...] | tuple[Graded, ...] | Reviewed | Graded:
        if isinstance(request, GradeOneRequest):
            [one] = await self.run(GradeRequest(request.problem, (request.output,)))
            return one
        if time.monotonic() >= self._load_at and isinstance(self._grader, ByAnswer):
            self._load_at = math.inf
            self._grader.load_ahead()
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
        await asyncio.to_thread(self._grader.close)

    async def _extract(self, outputs: Iterable[Output], problem: str) -> list[Found | None]:
        found = []
        for output in outputs:
            await self._pace.share()
            found.append(
                None if _suspect(output, problem) else self._grader.extract(output, problem)
            )
        return found

    async def _group(self, found: list[Found | None]) -> tuple[Grouped, ...]:
        # An answer with rivals votes as their list, which equals one of them only if all agree.
        listed = [", ".join((one.answer, *one.rivals)) if one else "" for one in found]
        answers = list(dict.fromkeys(filter(None, listed)))
        groups = dict(zip(answers, await self._grader.group(answers), strict=True))
        self._judged += len(found)
        return tuple(
            Grouped(one.answer if one else None, groups.get(text))
            for one, text in zip(found, listed, strict=True)
        )

    async def _grade(
        self, problem: Problem, outputs: Iterable[tuple[Output, Found | None]]
    ) -> tuple[Graded, ...]:
        by_answer = isinstance(self._grader, ByAnswer)
        graded, row = [], {} if by_answer else json.loads(problem.row)
        known: dict[tuple[Found | None, bool], Graded] = {}
        for output, found in outputs:
            await self._pace.share()
            if found is None and _suspect(output, problem.text):
                graded.append(Graded(None, None, "special_token", None))
            elif (found, output.finished) in known:
                graded.append(known[found, output.finished])
            else:
                text = "" if by_answer else split_reasoning(output.text).response
                answer = found.answer if found else None
                attempt = Attempt(text, output.finished, answer, problem.text, problem.gold, row)
                graded.append(await self._graded(attempt, found))
                if by_answer:
                    known[found, output.finished] = graded[-1]
            self._judged += 1
        return tuple(graded)

    async def _graded(self, attempt: Attempt, found: Found | None) -> Graded:
        answer, rule, rivals = found or (None, None, ())
        grade = await self._ask(attempt)
        for rival in () if self._grader.reads_text else rivals:
            if grade.named_verdict in LABELS:
                other = await self._ask(replace(attempt, answer=rival))
                grade = grade if other.named_verdict == grade.named_verdict else Grade("undecided")
        verdict, reward = grade.named_verdict, grade.reward
        if verdict == "wrong" and answer is None and not attempt.finished:
            verdict, reward = "unanswered", None  # It might have gone on to be right.
        return Graded(answer, rule, verdict, LABELS.get(verdict), reward, grade.feedback)

    async def _ask(self, attempt: Attempt) -> Grade:
        try:
            # Ours are all async and give a `Grade`. `Custom` makes a user's do the same.
            return await cast("Awaitable[Grade]", self._grader.grade(attempt))
        except UnreadableGold:
            if self._in_a_run:
                return Grade("undecided")
            raise


def _suspect(output: Output, problem: str) -> bool:
    """Whether the response holds a control token that nothing explains, and so may be thinking."""
    if output.special_token:
        return True
    text = output.text
    return bool(spelt_control(text, problem) and spelt_control(split_reasoning(text)[1], problem))
