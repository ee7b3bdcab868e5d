"""What a grader is asked, and what it answers."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from rollout.problems.problem import Problem


class Output(NamedTuple):
    text: str
    finished: bool = True
    """False when the text was cut off."""


@dataclass(frozen=True)
class GroupRequest:
    """Sort outputs into groups of equivalent answers. Answered with one `Grouped` per output."""

    outputs: tuple[Output, ...]


@dataclass(frozen=True)
class GradeRequest:
    """Judge outputs against the gold. Answered with one `Graded` per output."""

    problem: Problem
    outputs: tuple[Output, ...]


class Grouped(NamedTuple):
    answer: str | None
    group: int | None
    """Numbered from 0 in order of first appearance. None without an answer."""


Verdict = Literal["correct", "wrong", "unanswered", "timeout", "no_gold"]


class Graded(NamedTuple):
    answer: str | None
    rule: str | None
    """Which rule found the answer."""
    verdict: Verdict
    correct: bool | None
    """None for `timeout` and `no_gold`: neither may become a label."""
