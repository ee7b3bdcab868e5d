"""Stops a run in which nearly every problem fails. No I/O."""

from collections import Counter, OrderedDict, deque
from collections.abc import Container

from rollout.core.outcome import Failure, Solved
from rollout.errors import ContextOverflow, FinalCause

WINDOW = 40
LIMIT = 38


class Breaker:
    """Looks at problems in the order of admission, because failures come back sooner.

    A problem that failed in an earlier attempt does not count, or no resume could get past them.
    Nor does an over-long one once any has succeeded: it costs nothing, and a sorted file has many
    in a row.
    """

    def __init__(self, failed_before: Container[str]) -> None:
        self._failed_before = failed_before
        self._order: OrderedDict[str, Solved | Failure | None] = OrderedDict()
        self._window: deque[Failure | None] = deque(maxlen=WINDOW)
        self._any_solved = False
        self.tripped: str | None = None

    def admit(self, problem_id: str) -> None:
        if problem_id not in self._failed_before:
            self._order[problem_id] = None

    def settle(self, outcome: Solved | Failure) -> None:
        solved = isinstance(outcome, Solved)
        self._any_solved |= solved
        if outcome.problem_id in self._order:
            self._order[outcome.problem_id] = Solved(outcome.problem_id, []) if solved else outcome
        while self._order and (first := next(iter(self._order.values()))):
            self._order.popitem(last=False)
            if isinstance(first, Solved):
                self._window.append(None)
            elif not (self._any_solved and first.error == ContextOverflow.__name__):
                self._window.append(first)
                self._check()

    def _check(self) -> None:
        causes = Counter(failure.message for failure in self._window if failure)
        if causes.total() >= LIMIT and not self.tripped:
            [(cause, _)] = causes.most_common(1)
            self.tripped = FinalCause(
                f"{causes.total()} of the last {len(self._window)} problems failed: {cause}"
            )
