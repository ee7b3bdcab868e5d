"""Has samples grouped and graded: by the grader, and then by the judge if the run has one."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import cached_property
from typing import Any

from rollout.base.hashing import digest
from rollout.context.calls import Calls
from rollout.context.model_judge import ModelJudge
from rollout.core.grading import (
    Graded,
    GradeOneRequest,
    GradeRequest,
    Grouped,
    GroupRequest,
    Output,
    ReviewRequest,
)
from rollout.core.problem import Problem
from rollout.core.sample import Sample

_UNANSWERED = Graded(None, None, "unanswered", False)


class Verdicts:
    def __init__(
        self, problem: Problem, calls: Calls, costly: str | None, judge: ModelJudge | None
    ) -> None:
        """`costly` is the identity of a grader whose grades are journalled, one by one."""
        self._problem = problem
        self._calls = calls
        self._costly = costly
        self._judge = judge

    async def group(self, samples: Sequence[Sample]) -> None:
        if samples:
            request = GroupRequest(_outputs(samples), self._problem.text)
            _set_groups(samples, await self._calls.start("grader", request))

    async def grade(self, samples: Iterable[Sample]) -> None:
        ungraded = [sample for sample in samples if sample.verdict is None]
        if self._costly:
            await self._for_each_text(ungraded, self._grade_one)
        elif ungraded:
            request = GradeRequest(self._problem, _outputs(ungraded))
            _set_grades(ungraded, await self._calls.start("grader", request))
        await self._settle(ungraded)

    async def review(self, solutions: Sequence[Sample]) -> None:
        """Group solutions that are in order of position, and grade those that have no verdict."""
        if self._costly:
            await self.grade(solutions)
            await self.group(solutions)
        elif solutions:
            indices = tuple(i for i, sample in enumerate(solutions) if sample.verdict is None)
            request = ReviewRequest(self._problem, _outputs(solutions), indices)
            grouped, graded = await self._calls.start("grader", request)
            ungraded = [solutions[index] for index in indices]
            _set_groups(solutions, grouped)
            _set_grades(ungraded, graded)
            await self._settle(ungraded)

    async def _grade_one(self, samples: Sequence[Sample]) -> None:
        output, graded = _output(samples[0]), _UNANSWERED
        if output.text or output.finished:
            key = digest(self._key, output.text, f"{output.finished} {output.special_token}")
            graded = await self._calls.start("grader", GradeOneRequest(self._problem, output), key)
        _set_grades(samples, [graded] * len(samples))

    @cached_property
    def _key(self) -> str:
        problem = self._problem
        return digest(self._costly or "", problem.text, repr(problem.gold), problem.row)

    async def _settle(self, samples: Iterable[Sample]) -> None:
        """The judge is not paid to read what is empty or unfinished."""
        if (judge := self._judge) is None:
            return
        left = [sample for sample in samples if sample.verdict == judge.settles]
        whole = [sample for sample in left if _is_whole(sample)]
        for sample in left:
            if _is_whole(sample):
                sample.verdict = None  # So that a call which is cancelled leaves it ungraded.
            elif sample.verdict == "no_gold":
                _set_grades([sample], [_UNANSWERED])
        await self._for_each_text(whole, lambda same: judge.judge(same, self._calls))
        for sample in whole:
            _unlabel_no_reply(sample)

    async def _for_each_text(
        self,
        samples: Iterable[Sample],
        work: Callable[[Sequence[Sample]], Coroutine[Any, Any, None]],
    ) -> None:
        sharing: dict[Output, list[Sample]] = {}
        for sample in samples:
            sharing.setdefault(_output(sample), []).append(sample)
        tasks = [asyncio.create_task(work(same)) for same in sharing.values()]
        with self._calls.in_progress:
            try:
                await self._calls.gather(tasks)
            finally:
                for task in tasks:
                    task.cancel()


def _set_groups(samples: Iterable[Sample], grouped: Iterable[Grouped]) -> None:
    for sample, result in zip(samples, grouped, strict=True):
        sample.answer, sample.answer_group = result


def _set_grades(samples: Iterable[Sample], graded: Iterable[Graded]) -> None:
    for sample, result in zip(samples, graded, strict=True):
        sample.answer, sample.answer_rule = result.answer, result.rule
        sample.verdict, sample.correct = result.verdict, result.correct
        sample.reward, sample.feedback = result.reward, result.feedback
        _unlabel_no_reply(sample)


def _unlabel_no_reply(sample: Sample) -> None:
    if sample.correct is False and sample.is_no_reply:
        sample.verdict, sample.correct = "no_reply", None
        sample.reward = sample.feedback = None


def _is_whole(sample: Sample) -> bool:
    return sample.finish_reason == "stop" and bool(sample.text.strip())


def _outputs(samples: Iterable[Sample]) -> tuple[Output, ...]:
    return tuple(map(_output, samples))


def _output(sample: Sample) -> Output:
    """A text that was stopped for looping has no answer, whatever it repeats."""
    text = "" if sample.finish_reason == "loop" else sample.text
    return Output(text, sample.finish_reason == "stop", sample.special_token)
