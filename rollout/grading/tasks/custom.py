"""The user's own `package.module:name`: a function of an attempt, or a subclass of `Grader`."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from rollout.base.plugins import load
from rollout.config.grader import GraderConfig
from rollout.core.grading import Output
from rollout.core.problem import Problem
from rollout.errors import CannotLoad, RequestError
from rollout.grading.child import cause_of
from rollout.grading.contract import Attempt, Found, Grade, Grader, Overran, checked_grade
from rollout.grading.sandbox import CHILDREN, WALL_PER_CPU_SECOND, Sandbox
from rollout.grading.tasks.math import Math

T = TypeVar("T")


class Custom(Grader):
    """Whatever goes wrong in the user's code fails one problem, and is named as theirs.

    For a function, answers are found and grouped as `math` does.
    """

    def __init__(self, config: GraderConfig) -> None:
        super().__init__(config)
        code = load("grader.name", config.name)
        self._is_class = isinstance(code, type)
        try:
            self._grader: Grader = code(config) if self._is_class else Math(config)
        except Exception as error:
            raise CannotLoad(f'grader "{config.name}": {cause_of(error)}') from error
        self._grade = self._grader.grade if self._is_class else code
        self._children = None if is_async(self._grade) else Sandbox(config.name, config)
        self.reads_text = self._grader.reads_text or not self._is_class
        self.concurrency = self._grader.concurrency if self._is_class else Grader.concurrency
        if self._children:
            self.concurrency = min(self.concurrency, 16 * CHILDREN)

    @property
    def progress(self) -> int:
        return self._grader.progress

    def ungradable(self, problem: Problem) -> str | None:
        return self._call(self._grader.ungradable, problem) if self._is_class else None

    def extract(self, output: Output, problem: str) -> Found | None:
        found = self._call(self._grader.extract, output, problem)
        if found is None:
            return None
        texts = (found.answer, found.rule, *found.rivals) if isinstance(found, Found) else [None]
        if not all(isinstance(text, str) for text in texts):
            raise self._failed(f"extract returned {found!r:.80}; return Found(text) or None")
        return found

    async def group(self, answers: list[str]) -> list[int]:
        if not self._is_class:
            return await self._grader.group(answers)
        try:
            groups = await self._grader.group(answers)
            numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
            return [numbers[group] for group, _ in zip(groups, answers, strict=True)]
        except Exception as error:
            raise self._failed(cause_of(error)) from error

    async def grade(self, attempt: Attempt) -> Grade:
        if self._children:
            result = await asyncio.wrap_future(self._children.submit(attempt))
        else:
            result = await self._await_grade(attempt)
        if isinstance(result, Overran):
            return Grade("timeout")
        try:
            return checked_grade(result)
        except TypeError as error:
            raise self._failed(str(error)) from error

    def close(self) -> None:
        if self._children:
            self._children.close()
        self._grader.close()

    async def _await_grade(self, attempt: Attempt) -> object:
        limit = asyncio.timeout(self.config.cpu_seconds * WALL_PER_CPU_SECOND)
        try:
            async with limit:
                return await self._grade(attempt)
        except (Exception, SystemExit) as error:
            if limit.expired():
                return Overran()
            raise self._failed(cause_of(error)) from error

    def _call(self, method: Callable[..., T], *arguments: Any) -> T:
        try:
            return method(*arguments)
        except Exception as error:
            raise self._failed(cause_of(error)) from error

    def _failed(self, cause: str) -> RequestError:
        return RequestError(f'grader "{self.config.name}": {cause}')


def is_async(function: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
