"""What every verifier is asked, and what it answers."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from rollout.core.rope import Rope, built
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

    @property
    def counts(self) -> tuple[int, int]:
        """Of its steps, and of its known scores."""
        return len(self.steps), len(self.known)


class SharedScoreRequest(ScoreRequest):
    """A request on its way to a replica, which hands its verifier the `whole` one."""

    steps = built(lambda request: request.shared_steps.whole())
    known = built(lambda request: request.shared_known.whole())

    def __init__(
        self,
        problem: str,
        steps: Rope[tuple[str, ...]],
        finished: bool,
        known: Rope[tuple[float, ...]],
    ) -> None:
        self.shared_steps, self.shared_known = steps, known
        vars(self).update(problem=problem, finished=finished)

    def __reduce__(self) -> tuple[Any, ...]:
        values = self.problem, self.shared_steps, self.finished, self.shared_known
        return SharedScoreRequest, values

    @property
    def counts(self) -> tuple[int, int]:
        return self.shared_steps.length, self.shared_known.length

    def whole(self) -> ScoreRequest:
        return ScoreRequest(self.problem, self.steps, self.finished, self.known)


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
    inherited: int = 0
    """How many scores were taken off the start of `step_scores`. A verifier leaves this at 0."""

    def without(self, known: tuple[float, ...]) -> "Scores":
        """With only the scores that follow its request's `known` ones, if it begins with them."""
        if known and self.step_scores and self.step_scores[: len(known)] == known:
            return replace(self, step_scores=self.step_scores[len(known) :], inherited=len(known))
        return self

    def fits(self, request: ScoreRequest) -> bool:
        """Whether it has one score for each of the request's steps, if it has any."""
        if self.step_scores is None:
            return True
        steps, known = request.counts
        return self.inherited in (0, known) and self.inherited + len(self.step_scores) == steps


Verifier = Engine[ScoreRequest, Scores]
