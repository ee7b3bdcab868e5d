"""What a grader is asked, and what it answers."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from rollout.core.problem import Problem
from rollout.serving import Request


class Output(NamedTuple):
    text: str
    finished: bool = True
    """False when the text was cut off."""
    special_token: str | None = None
    """A control token that the model is known to have written in the response."""


@dataclass(frozen=True)
class GroupRequest(Request[tuple["Grouped", ...]]):
    """Sort outputs into groups of equivalent answers. Answered with one `Grouped` per output."""

    outputs: tuple[Output, ...]
    problem: str = ""
    """The problem's text, which says what an option's letter stands for."""


@dataclass(frozen=True)
class GradeRequest(Request[tuple["Graded", ...]]):
    """Judge outputs against the gold. Answered with one `Graded` per output."""

    problem: Problem
    outputs: tuple[Output, ...]


@dataclass(frozen=True)
class GradeOneRequest(Request["Graded"]):
    """Judge one output, at a cost in time or money that is worth a place in the journal."""

    problem: Problem
    output: Output


@dataclass(frozen=True)
class ReviewRequest(Request["Reviewed"]):
    """Both at once, so that each answer is found once. The groups still owe nothing to the gold."""

    problem: Problem
    outputs: tuple[Output, ...]
    ungraded: tuple[int, ...]
    """The indices of the outputs to judge."""


class Grouped(NamedTuple):
    answer: str | None
    group: int | None
    """Numbered from 0 in order of first appearance. None without an answer."""


Verdict = Literal[
    "correct", "wrong", "unanswered", "no_reply", "undecided", "timeout", "no_gold", "special_token"
]
VERDICTS: dict[bool | None, Verdict] = {True: "correct", False: "wrong", None: "undecided"}


class Graded(NamedTuple):
    answer: str | None
    rule: str | None
    """Which rule found the answer."""
    verdict: Verdict
    correct: bool | None
    """None unless the verdict is `correct`, `wrong` or `unanswered`: no other may be a label."""
    reward: float | None = None
    feedback: str | None = None


class Reviewed(NamedTuple):
    grouped: tuple[Grouped, ...]
    graded: tuple[Graded, ...]
    """One for each of the request's `ungraded`."""
