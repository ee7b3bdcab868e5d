"""What a way of judging answers must offer, and what a user's grader is given."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from rollout.core.grading import (
    Output,
    Verdict,
)
from rollout.core.problem import Problem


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
    rivals: tuple[str, ...] = ()
    """What else the output may mean as its answer. A verdict must hold for each of them too."""


class GradingTask(Protocol):
    """One way of judging answers. It is built from the `GraderConfig`."""

    reads_text: bool
    """Whether `judge` has the whole output to go by, so that an answer's rivals do not matter."""

    @property
    def progress(self) -> int:
        """Comparisons finished in child processes."""
        ...

    def extract(self, output: Output, problem: str) -> Found | None: ...

    async def group(self, answers: list[str]) -> list[int]:
        """Number distinct answers from 0, with one number for those that mean the same."""
        ...

    def ungradable(self, problem: Problem) -> str | None:
        """Why no answer to the problem could be judged, and the cure. It may block briefly."""
        ...

    async def judge(self, problem: Problem, output: Output, answer: str | None) -> Verdict: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Overran:
    """A child process's reply when a call passed its limit of time or memory."""


@dataclass(frozen=True)
class Raised:
    """A child process's reply when a call raised."""

    cause: str
