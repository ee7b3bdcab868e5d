"""What every grader offers, the built-in ones and a user's alike."""

import math
import numbers
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, get_args

from rollout.config.grader import GraderConfig
from rollout.core.grading import VERDICTS, Output, Verdict
from rollout.core.problem import Problem
from rollout.prompts import AS_WRITTEN


@dataclass(frozen=True)
class Attempt:
    """One output, and what it is judged by."""

    text: str
    """The output, without its reasoning."""
    finished: bool
    answer: str | None
    """What the grader's `extract` found. For a function, the final answer as `math` reads it."""
    problem: str
    gold: str | None
    row: dict[str, Any]
    """The whole input row. Attempts may share it, so do not change it."""


@dataclass(frozen=True)
class Grade:
    """What a grader makes of an attempt."""

    verdict: bool | Verdict | None = None
    """True is `correct`, False is `wrong` and None is `undecided`. Any verdict may be named."""
    reward: float | None = None
    """Higher is better."""
    feedback: str | None = None
    """What was wrong, in words that the model may be shown."""

    @property
    def named_verdict(self) -> Verdict:
        return self.verdict if isinstance(self.verdict, str) else VERDICTS[self.verdict]


class Found(NamedTuple):
    answer: str
    rule: str = "grader"
    """How it was found, such as `box`, `marker` or `sentence`."""
    rivals: tuple[str, ...] = ()
    """What else the output may mean as its answer. A verdict must hold for each of them too."""


class Grader:
    """Finds an output's answer, groups answers, and judges. Only `grade` must be written.

    A result must depend on its arguments alone. Each process that needs a grader builds its own,
    so `__init__` should start nothing: the driver builds one only to ask `ungradable`.
    """

    prompt: ClassVar[str] = AS_WRITTEN
    """The `solve` template, unless the user names one."""
    reads_text: bool = True
    """Whether `grade` goes by the whole output, so that an answer's rivals do not matter."""
    concurrency: int = 64
    """How many requests fill one replica. A longer backlog adds replicas."""

    def __init__(self, config: GraderConfig) -> None:
        self.config = config

    @classmethod
    def check(cls, config: GraderConfig) -> None:
        """Raise `UsageError` if the grader cannot work here. It is called before a run starts."""

    def ungradable(self, problem: Problem) -> str | None:
        """Why no answer to the problem could be judged, and the cure. It may block briefly."""
        return None

    def extract(self, output: Output, problem: str) -> Found | None:
        """The final answer, which is stored and voted on. It is never shown the gold."""
        return None

    async def group(self, answers: list[str]) -> list[int]:
        """Number distinct answers from 0, with one number for those that mean the same."""
        return list(range(len(answers)))

    def grade(self, attempt: Attempt) -> Grade | bool | Awaitable[Grade | bool | None] | None:
        """As `async def`, it runs among others on the replica's loop, which it must not block.

        As a plain `def`, it runs in a child process under `cpu_seconds` and `memory_mb`.
        To raise `RequestError` fails the problem, and gives no label.
        """
        raise NotImplementedError

    @property
    def progress(self) -> int:
        """Rises while one long `grade` or `group` gets on, so that it is not taken for hung."""
        return 0

    def close(self) -> None:
        """End whatever the grader has started. It may block briefly."""


def checked_grade(result: object) -> Grade:
    """What a grader returned, in plain values that can be stored. Raises `TypeError`."""
    if result is None or isinstance(result, bool):
        return Grade(result)
    if not isinstance(result, Grade):
        kind = f"{type(result).__module__}.{type(result).__name__}".removeprefix("builtins.")
        raise TypeError(f"returned a value of type {kind}; return True, False, None or a Grade")
    verdict, reward, feedback = result.verdict, result.reward, result.feedback
    is_named = type(verdict) is str and verdict in get_args(Verdict)
    if not (is_named or verdict is None or isinstance(verdict, bool)):
        raise TypeError(f"returned the verdict {verdict!r:.80}; give True, False or None")
    if reward is not None and not (isinstance(reward, numbers.Real) and math.isfinite(reward)):
        raise TypeError(f"returned the reward {reward!r:.80}; give a finite number")
    if not isinstance(feedback, str | None):
        raise TypeError(f"returned the feedback {feedback!r:.80}; give text")
    # Half of a surrogate pair could not be stored.
    feedback = feedback.encode(errors="replace").decode() if feedback else None
    return Grade(verdict, None if reward is None else float(reward), feedback)


@dataclass(frozen=True)
class Overran:
    """A child process's reply when a call passed its limit of time or memory."""


@dataclass(frozen=True)
class Raised:
    """A child process's reply when a call raised."""

    cause: str
