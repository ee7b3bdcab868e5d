"""A model's output as text and as token ids, kept in step so that it can be cut and continued."""

from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple, cast

import numpy as np

from rollout.core.generation import ID_BYTES, Completion, Prefix
from rollout.core.rope import Rope, built


class Trace(NamedTuple):
    text: str = ""
    opened: bool = False
    """Whether the chat template opened the reasoning."""
    tokenizer: str | None = None
    """Whose ids these are."""
    ids: bytes = b""
    offsets: bytes = b""
    covered: int = 0
    """How many characters of `text` the ids stand for."""
    controls: tuple[str, ...] = ()
    """The control tokens that were generated."""

    def prefix(self) -> Prefix:
        return Prefix(self.text, self.ids, self.covered, self.opened)

    def read_by(self, tokenizer: str) -> "Trace":
        """This output for a model that may not share its vocabulary."""
        if tokenizer == self.tokenizer:
            return self
        return Trace(self.text, self.opened, tokenizer, controls=self.controls)

    def cut(self, end: int) -> "Trace":
        """The first `end` characters, with every token that lies wholly within them."""
        if end >= self.covered:
            return self._replace(text=self.text[:end])
        offsets = memoryview(self.offsets).cast("i")
        within = bisect_right(offsets, end) if len(self.offsets) == len(self.ids) else 0
        covered = offsets[within - 1] if within else 0
        # Later tokens with the same offset hold only some bytes of the next character.
        size = (bisect_left(offsets, covered) + 1) * ID_BYTES if covered else 0
        ids, kept = self.ids[:size], self.offsets[:size]
        return Trace(
            self.text[:end], self.opened, self.tokenizer, ids, kept, covered, self.controls
        )

    def plus(self, completion: Completion) -> "Trace":
        text = self.text + completion.text
        offsets = self.offsets
        if completion.offsets:
            offsets += (np.frombuffer(completion.offsets, np.int32) + self.covered).tobytes()
        covered = len(text) if completion.ids else self.covered
        ids = self.ids + completion.ids
        opened = self.opened if self.text else completion.opened
        controls = self.controls
        if completion.controls:
            controls = tuple(dict.fromkeys(controls + completion.controls))
        return Trace(text, opened, self.tokenizer, ids, offsets, covered, controls)


class SharedTrace(NamedTuple):
    """A `Trace` whose text and per-token data are shared with the trace that it continues."""

    text: Rope[str]
    opened: bool
    tokenizer: str | None
    ids: Rope[bytes]
    offsets: Rope[bytes]
    covered: int
    controls: tuple[str, ...]

    @classmethod
    def of(cls, trace: Trace) -> "SharedTrace":
        pairs = zip(trace._fields, trace, strict=True)
        return cls._make(
            Rope(cast(Any, value)) if name in _ROPES else value for name, value in pairs
        )

    def whole(self) -> Trace:
        return Trace._make(value.whole() if isinstance(value, Rope) else value for value in self)

    def prefix(self) -> Prefix:
        return SharedPrefix(self.text, self.ids, self.covered, self.opened)

    def plus(self, completion: Completion) -> "SharedTrace":
        """`Trace.plus` only adds to and measures the fields that are ropes here."""
        return SharedTrace._make(Trace.plus(cast(Trace, self), completion))


_ROPES = ("text", "ids", "offsets")


class SharedPrefix(Prefix):
    """A prefix on its way to a replica, which hands its engine the `whole` one."""

    text = built(lambda prefix: prefix.shared_text.whole())
    ids = built(lambda prefix: prefix.shared_ids.whole())

    def __init__(self, text: Rope[str], ids: Rope[bytes], covered: int, opened: bool) -> None:
        self.shared_text, self.shared_ids = text, ids
        vars(self).update(covered=covered, opened=opened)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedPrefix, (self.shared_text, self.shared_ids, self.covered, self.opened)

    def whole(self) -> Prefix:
        return Prefix(self.text, self.ids, self.covered, self.opened)


def text_length(prefix: Prefix) -> int:
    """Without building the text."""
    return len(prefix.shared_text if isinstance(prefix, SharedPrefix) else prefix.text)


def ids_length(prefix: Prefix) -> int:
    """In bytes, without building the ids."""
    return len(prefix.shared_ids if isinstance(prefix, SharedPrefix) else prefix.ids)
