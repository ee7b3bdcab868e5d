"""What a grader is asked, and what it answers."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from rollout.problems.problem import Problem


class Output(NamedTuple):
    text: str
    finished: bool = True
    """False when the text was cut off."""
    special_token: str | None = None
    """A control token that the model is known to have written in the response."""


@dataclass(frozen=True)
class GroupRequest:
    """Sort outputs into groups of equivalent answers. Answered with one `Grouped` per output."""

    outputs: tuple[Output, ...]
    problem: str = ""
    """The problem's text, which says what an option's letter stands for."""


@dataclass(frozen=True)
class GradeRequest:
    """Judge outputs against the gold. Answered with one `Graded` per output."""

    problem: Problem
    outputs: tuple[Output, ...]


@dataclass(frozen=True)
class ReviewRequest:
    """Both at once, so that each answer is found once. The groups still owe nothing to the gold."""

    problem: Problem
    outputs: tuple[Output, ...]
    ungraded: tuple[int, ...]
    """The indices of the outputs to judge."""


class Grouped(NamedTuple):
    answer: str | None
    group: int | None
    """Numbered from 0 in order of first appearance. None without an answer."""


Verdict = Literal["correct", "wrong", "unanswered", "timeout", "no_gold", "special_token"]


class Graded(NamedTuple):
    answer: str | None
    rule: str | None
    """Which rule found the answer."""
    verdict: Verdict
    correct: bool | None
    """None for `timeout`, `no_gold` and `special_token`: none of them may become a label."""


class Reviewed(NamedTuple):
    grouped: tuple[Grouped, ...]
    graded: tuple[Graded, ...]
    """One for each of the request's `ungraded`."""


@dataclass(frozen=True)
class Attempt:
    """What a user's grader is given. It returns True, False, or None where it cannot tell."""

    text: str
    """The output, without its reasoning."""
    finished: bool
    answer: str | None
    """The final answer as the `math` grader reads it."""
    problem: str
    gold: str | None
    row: dict[str, Any]
    """The whole input row."""


class Found(NamedTuple):
    answer: str
    rule: Literal["box", "marker", "sentence"]


class Task(Protocol):
    """One way of judging answers. It is built from the `GraderConfig`."""

    @property
    def progress(self) -> int:
        """Comparisons finished in child processes."""
        ...

    def extract(self, output: Output, problem: str) -> Found | None: ...

    async def group(self, answers: list[str]) -> list[int]:
        """Number distinct answers from 0, with one number for those that mean the same."""
        ...

    async def judge(self, problem: Problem, output: Output, answer: str | None) -> Verdict: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Overran:
    """A child process's reply when a call passed its limit of time or memory."""


@dataclass(frozen=True)
class Failure:
    """A child process's reply when a call raised."""

    cause: str
