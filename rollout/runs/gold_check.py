"""Finds the problems that cannot be graded, before anything is paid for."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from rollout.config.run import RunConfig
from rollout.core.outcome import Task
from rollout.core.problem import Problem
from rollout.errors import UsageError
from rollout.grading.gold_text import PLACEHOLDER, STAND_IN, is_phrase
from rollout.grading.golds import ungradable

if TYPE_CHECKING:  # It loads pyarrow, which `rollout problems` has no use for.
    from rollout.store.shards import ShardLog

log = logging.getLogger("rollout")

_EXACT_GOLDS = 5_000
"""Parsing a formula takes milliseconds. So after this many different golds, one is taken as
readable if it differs from a readable one only in its small whole numbers."""
_SMALL_NUMBER = re.compile(r"(?<![\d.])[1-9]\d{0,5}(?!\d)")


def is_left_to_judge(config: RunConfig, problem: Problem) -> bool:
    """Whether the judge grades this problem, if the grader cannot read its gold."""
    if not (config.judge and config.grader.needs_gold and problem.gold):
        return False
    gold = problem.gold.strip()
    return not (PLACEHOLDER.fullmatch(gold) or STAND_IN.fullmatch(gold.rstrip(".")))


class GoldCheck:
    """Whether a problem counts never depends on its answers, so accuracy is not flattered."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self.ungradable = 0
        self.left_out = 0
        """Problems that are no part of the run, since nothing could come of them."""
        self._gradable = 0
        self._first = ""
        self._readable: set[str] = set()
        self._readable_shapes: set[str] = set()

    def reason(self, problem: Problem) -> str | None:
        """Why the problem cannot be graded, if it cannot. It is counted, unless the judge can."""
        # Golds repeat, and only one that is unreadable alone can need its problem's options.
        gold = problem.gold if self._config.grader.needs_gold else None
        is_readable = gold is not None and self._reads_alone(gold)
        reason = None if is_readable else ungradable(self._config.grader, problem)
        has_judge = is_left_to_judge(self._config, problem)
        if has_judge and self._config.grader.name == "math" and is_phrase(gold or ""):
            reason = "its gold is prose"
        if reason and not has_judge:
            self.ungradable += 1
            self._first = self._first or f'problem "{problem.id}": {reason}'
        elif problem.gold is not None:
            self._gradable += 1
        return reason

    def checked(self, tasks: Iterable[Task], done: "ShardLog") -> Iterator[Task]:
        """Mark the tasks to run ungraded, and leave out those that would be sampled in vain."""
        for task in tasks:
            problem = task.problem
            if problem.id in done:
                self._gradable += 1
                yield task
                continue
            reason = self.reason(problem)
            if task.stored is None and self._is_in_vain(problem, reason):
                self.left_out += 1
            else:
                yield replace(task, ungraded=True) if reason else task

    def refuse_if_none_is_gradable(self, kept: int) -> None:
        """That means the wrong grader or the wrong column. `kept` problems are in the run."""
        if self.ungradable and not self._gradable and (self._config.grader.needs_gold or not kept):
            cure = "choose another grader.name, or set grader.name=none to sample ungraded"
            if self._config.grader.needs_gold:
                cure = (
                    "choose another grader.name or problems.gold_column, set judge.model for golds "
                    "in prose, or set problems.gold_column=none to sample ungraded"
                )
            raise UsageError(f"none of the problems can be graded ({self._first}); {cure}")

    def warn(self) -> None:
        if self.ungradable:
            log.warning(
                "%d problem(s) are ungradable, and count in no accuracy (first: %s)",
                *(self.ungradable, self._first),
            )
        if self.left_out:
            log.warning("%d problem(s) are left out, as this run must grade them", self.left_out)

    def _reads_alone(self, gold: str) -> bool:
        if gold in self._readable:
            return True
        shape = _SMALL_NUMBER.sub("1", gold)
        if len(self._readable) >= _EXACT_GOLDS and shape in self._readable_shapes:
            return True
        if ungradable(self._config.grader, Problem("", "", gold)):
            return False
        if len(self._readable) < _EXACT_GOLDS:
            self._readable.add(gold)
        self._readable_shapes.add(shape)
        return True

    def _is_in_vain(self, problem: Problem, reason: str | None) -> bool:
        if is_left_to_judge(self._config, problem):
            return False
        if self._config.needs_gold and (reason or problem.gold is None):
            return True
        # Some graders judge by the problem itself, and would fail on it with no gold too.
        return bool(reason and ungradable(self._config.grader, replace(problem, gold=None)))
