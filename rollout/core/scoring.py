"""What every verifier is asked, and what it answers."""

from dataclasses import dataclass
from typing import Literal

from rollout.serving import Engine, Request


@dataclass(frozen=True)
class ScoreRequest(Request["Scores"]):
    problem: str
    steps: tuple[str, ...]
    """At least one. Each is stripped, and none is empty."""
    finished: bool = True
    """False for the start of a solution that is still being written."""
    known: tuple[float, ...] = ()
    """The scores of the first steps, from the parent's result. Only the rest need be read."""


@dataclass(frozen=True)
class Scores:
    status: Literal["scored", "too_long", "no_verdict"]
    """`no_verdict`: at some step, the model would have written neither of its labels."""
    score: float | None
    """From 0 to 1, for the whole text. None unless scored."""
    step_scores: tuple[float, ...] | None
    """Exactly one per step, each from 0 to 1. None unless scored by a step-level verifier."""
    tokens: int
    """Tokens that the model computed for this request, without padding."""
    cached_tokens: int = 0


Verifier = Engine[ScoreRequest, Scores]
