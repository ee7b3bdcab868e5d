"""A node of a strategy's tree, which becomes one row of the run."""

from dataclasses import dataclass
from typing import Literal

from rollout.core.generation import CUT_OFF, Completion
from rollout.core.messages import Message
from rollout.core.reasoning import Markup, join_reasoning
from rollout.core.replies import ends_a_sentence, is_no_reply
from rollout.core.token_data import TokenData
from rollout.core.trace import Trace

Position = tuple[int, ...]
"""A sample's place in its problem's tree. It fixes the seed, and it breaks ties."""

Kind = Literal["solution", "step", "auxiliary"]

HINTED = "hinted"
"""The origin of a solution whose model was told the gold."""

DEPTH_LIMIT = "depth_limit"
"""The note on a solution that a strategy ended because it had no rounds left."""
NO_REPLY = "no_reply"
"""The note on a sample whose request failed elsewhere, or a rollout that added nothing."""
END_UNKNOWN = "end_unknown"
"""The note on an imported text that has no finish reason, and does not end on its answer."""
AFTER_STOP = "after_stop"
"""The note on a sample that was drawn in the same wave as the one that ended the drawing."""
CANCELLED = "cancelled"
"""The origin of the empty row that pays for a problem's cancelled requests."""


@dataclass(eq=False)
class Sample:
    """The stored fields are described in docs/output.md. What was not measured is None."""

    position: Position
    parent: Position | None = None
    kind: Kind = "solution"
    origin: str = "sample"
    request_key: str | None = None
    prompt: tuple[Message, ...] | None = None

    reasoning: str | None = None
    text: str = ""
    steps: tuple[str, ...] = ()
    finish_reason: str = "pause"
    notes: tuple[str, ...] = ()

    answer: str | None = None
    answer_rule: str | None = None
    answer_group: int | None = None
    verdict: str | None = None
    correct: bool | None = None

    score: float | None = None
    score_status: str | None = None
    step_scores: tuple[float, ...] | None = None
    rank_score: float | None = None
    pruned: bool = False
    candidate: bool = False
    selected: bool = False

    step_successes: list[int | None] | None = None
    step_rollouts: list[int | None] | None = None
    step_truncated: list[int | None] | None = None
    step_ungraded: list[int | None] | None = None
    step_labels: list[bool | None] | None = None
    step_inferred: list[bool] | None = None
    step_values: list[float | None] | None = None
    step_advantages: list[float | None] | None = None

    length_tokens: int | None = None
    prompt_tokens: int | None = 0
    cached_tokens: int | None = None
    generated_tokens: int | None = 0
    verifier_tokens: int | None = None
    verifier_cached_tokens: int | None = None
    reused_tokens: int | None = 0

    markup: Markup | None = None
    special_token: str | None = None
    difficulty_bin: int | None = None
    reward: float | None = None
    feedback: str | None = None
    thinking_cut: bool = False
    judge_prompt_tokens: int | None = None
    judge_generated_tokens: int | None = None
    token_data: TokenData | None = None
    """Stored as `prompt_token_ids`, `token_ids`, `logprobs` and the columns of the top tokens."""

    trace: Trace | None = None
    """Not stored: what it takes to continue this sample."""
    step_ends: tuple[int, ...] = ()
    """Not stored: where each step ends in the trace."""

    @property
    def id(self) -> str:
        return position_id(self.position)

    @property
    def output(self) -> str:
        """All that the model wrote: its reasoning, its response and their tags."""
        return join_reasoning(self.reasoning, self.text, self.markup)

    @property
    def step_count(self) -> int:
        return len(self.steps)

    @property
    def last_step(self) -> str | None:
        return self.steps[-1] if self.steps else None

    @property
    def last_step_score(self) -> float | None:
        return self.step_scores[-1] if self.step_scores else None

    @property
    def opened(self) -> bool:
        """Whether the prompt had opened the reasoning that `output` starts in."""
        return bool(self.markup and self.markup.opened)

    @property
    def controls(self) -> tuple[str, ...]:
        """`special_token`, as a completion of this output would report it."""
        return (self.special_token,) if self.special_token else ()

    @property
    def finished(self) -> bool:
        """Whether the text is over, because the model ended it or because it was cut off."""
        return self.finish_reason != "pause"

    @property
    def cut_off(self) -> bool:
        """Whether it ran out of tokens, or was ended because it was looping."""
        return self.finish_reason in CUT_OFF

    @property
    def may_be_cut_off(self) -> bool:
        """Also where nobody said. A whole last sentence vouches for a right answer only."""
        if END_UNKNOWN in self.notes:
            return not (self.correct and ends_a_sentence(self.text))
        return self.cut_off

    @property
    def is_no_reply(self) -> bool:
        """Whether nothing was attempted. Reasoning that was never closed is an attempt."""
        if NO_REPLY in self.notes:
            return True
        closed = self.finish_reason == "stop" and self.markup and self.markup.between.strip()
        if self.reasoning and not self.text.strip() and not closed:
            return False
        return is_no_reply(self.text)

    @property
    def last_line(self) -> str:
        """Where a model puts its verdict. Empty if the text was cut off before it got there."""
        return "" if self.cut_off else self.text.strip().rpartition("\n")[2]

    def charge(self, completion: Completion, reused: bool) -> None:
        """Count a request that added to this sample's text."""
        self._add_cost(completion)
        self.thinking_cut |= completion.thinking_cut
        if self.length_tokens is not None:
            self.length_tokens += completion.generated_tokens
        if reused:
            self.reused_tokens = (self.reused_tokens or 0) + completion.generated_tokens

    def pay_for(self, other: "Sample") -> None:
        """Take over the cost of a sample that may not be stored."""
        self._add_cost(other)
        other.prompt_tokens = other.generated_tokens = 0
        other.cached_tokens = None
        for name in ("judge_prompt_tokens", "judge_generated_tokens"):
            if tokens := getattr(other, name):
                setattr(self, name, (getattr(self, name) or 0) + tokens)
                setattr(other, name, 0)

    def _add_cost(self, cost: "Completion | Sample") -> None:
        self.prompt_tokens = (self.prompt_tokens or 0) + (cost.prompt_tokens or 0)
        self.generated_tokens = (self.generated_tokens or 0) + (cost.generated_tokens or 0)
        if cost.cached_tokens is not None:
            self.cached_tokens = (self.cached_tokens or 0) + cost.cached_tokens


def position_id(position: Position) -> str:
    return ".".join(map(str, position))
