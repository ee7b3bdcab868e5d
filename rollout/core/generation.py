"""What every generator is asked, and what it answers."""

from dataclasses import dataclass, field
from typing import Any, Literal

from rollout.core.messages import Message
from rollout.serving import Request

ID_BYTES = 4
"""Token ids and offsets travel as the bytes of an `array("i")`: cheap to pickle, hash and slice."""


@dataclass(frozen=True)
class Sampling:
    """Every field is set, so that no engine fills one in from the checkpoint."""

    temperature: float
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    max_tokens: int | None = None
    """A limit on the prefix and the new tokens together. None is the context that remains."""
    max_new_tokens: int | None = None
    """Pause after this many new tokens."""
    reserve: int = 0
    """A prompt that leaves no more than this many tokens of the context counts as an overflow."""
    stop: tuple[str, ...] = ()
    """Pause at the token that completes one of these in the new text. That token is kept whole."""
    template_options: dict[str, Any] = field(default_factory=dict)
    stop_loops: bool = False
    """Whether to end a text that is stuck repeating itself. The prefix is part of that text."""
    thinking_tokens: int | None = None
    """Close the reasoning if it is still open once the prefix and the new tokens are this many."""
    logprobs: int | None = None
    """Return the completion's per-token data, with this many of the likeliest tokens."""


@dataclass(frozen=True)
class Prefix:
    """The start of the assistant's turn. The engine continues `ids + encode(text[covered:])`."""

    text: str = ""
    ids: bytes = b""
    """Empty when the text came from a file, or from a model with another tokenizer."""
    covered: int = 0
    """How many characters of `text` the ids stand for."""
    opened: bool = False
    """Whether the template of the model that wrote the text had opened the reasoning."""


@dataclass(frozen=True)
class GenerateRequest(Request["Completion"]):
    messages: tuple[Message, ...]
    sampling: Sampling
    seed: int
    prefix: Prefix = Prefix()
    offsets: bool = False
    """Whether to return `Completion.offsets`."""
    accepts_refusal: bool = False
    """Whether an answer that is withheld comes as an empty one, in place of `Refused`."""


Finish = Literal["stop", "pause", "length", "loop"]
"""`stop`: the model ended its turn. `pause`: a stop string or `max_new_tokens` was reached, and the
text can be continued. `length`: `max_tokens` or the context ran out; this wins over `pause`.
`loop`: the text was ended because it was repeating itself; this wins over both."""

CUT_OFF: tuple[Finish, ...] = ("length", "loop")
"""The finishes of a text that is over although the model did not end it."""


@dataclass(frozen=True)
class Completion:
    text: str
    """The new text, exactly as `ids` decode after the prefix. No end-of-sequence token."""
    finish: Finish
    prompt_tokens: int
    """The rendered prompt and the prefix, cached or not."""
    generated_tokens: int
    """An end-of-sequence token counts."""
    cached_tokens: int | None = None
    ids: bytes = b""
    """The ids of `prefix.text[prefix.covered:] + text`; empty from an engine that has none."""
    offsets: bytes = b""
    """For each id, how many characters of that same string are complete once it is decoded."""
    opened: bool = False
    """Whether the chat template opened the reasoning."""
    controls: tuple[str, ...] = ()
    """The tokenizer's control tokens that are in `text` as tokens, each once."""
    thinking_cut: bool = False
    """Whether this request closed the reasoning at `Sampling.thinking_tokens`. The tokens that
    were put in to close it are part of `text` and `ids`, and count as generated."""

    # The per-token data. It is empty unless `Sampling.logprobs` is set. The model read and wrote
    # exactly `prompt_ids + prefix.ids + token_ids`.
    prompt_ids: bytes = b""
    """The rendered prompt, without the prefix."""
    token_ids: bytes = b""
    """The encoding of `prefix.text[prefix.covered:]`, and then every generated token. Unlike
    `ids`, it has the end-of-sequence token, and is there even if the prefix had to be rewritten."""
    logprobs: bytes = b""
    """An `array("f")` with a natural logarithm for each of `token_ids`. It is of the model's raw
    distribution, before temperature, penalties and truncation. A token that the model did not
    choose has NaN: one that encodes the prefix, or one that was put in to close the reasoning."""
    top_ids: bytes = b""
    """For each of `token_ids`, the `Sampling.logprobs` likeliest tokens in its place, likeliest
    first. They are -1 for a token that the model did not choose."""
    top_logprobs: bytes = b""
    """An `array("f")` with the log-probability of each of `top_ids`, or NaN."""
