"""The ids that a model read and wrote for one sample, and their log-probabilities."""

import math
from array import array
from typing import Any, NamedTuple

from rollout.core.generation import ID_BYTES, Completion

NO_ID = -1
_NO_ID, _NO_LOGPROB = array("i", [NO_ID]).tobytes(), array("f", [math.nan]).tobytes()


class PerToken(NamedTuple):
    """As in a `Completion`, where each value takes four bytes. Empty if not asked for or read."""

    token_ids: bytes = b""
    logprobs: bytes = b""
    top_token_ids: bytes = b""
    top_logprobs: bytes = b""


class TokenData:
    """Immutable. It holds what it adds to the data that it continues, and shares the rest."""

    __slots__ = ("added", "before", "prompt_ids", "size", "top")

    def __init__(
        self, prompt_ids: bytes, top: int, added: PerToken, before: "TokenData | None" = None
    ) -> None:
        self.prompt_ids = prompt_ids
        self.top = top
        """How many of the likeliest tokens it has in each place."""
        self.added = added
        self.before = before
        self.size: int = sum(map(len, added)) + (before.size if before else 0)
        """The bytes of `whole`."""

    @classmethod
    def of(cls, completion: Completion) -> "TokenData | None":
        """None if it has none, or if a user's engine gave values that do not line up."""
        ids, top_ids = completion.token_ids, completion.top_ids
        if not ids or not completion.prompt_ids or not ids.startswith(completion.ids):
            return None
        top, extra = divmod(len(top_ids), len(ids))
        if extra or len(ids) % ID_BYTES or len(completion.prompt_ids) % ID_BYTES:
            return None
        if (len(completion.logprobs), len(completion.top_logprobs)) != (len(ids), len(top_ids)):
            return None
        added = PerToken(ids, completion.logprobs, top_ids, completion.top_logprobs)
        return cls(completion.prompt_ids, top, added)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TokenData) and self._values() == other._values()

    def __reduce__(self) -> tuple[Any, ...]:
        """Link by link, a long chain would overflow the stack."""
        return TokenData, self._values()

    @property
    def id_bytes(self) -> int:
        return self.size // (2 + 2 * self.top)

    def whole(self) -> PerToken:
        return self.added if self.before is None else _joined(self._back_to(None)[0])

    def plus(self, added: PerToken) -> "TokenData":
        return TokenData(self.prompt_ids, self.top, added, self)

    def beyond(self, start: "TokenData") -> PerToken | None:
        """What it adds to `start`, or None if it was not made from it."""
        pieces, is_found = self._back_to(start)
        return _joined(pieces) if is_found and pieces else None

    def as_prefix(self, ids: bytes) -> "TokenData | None":
        """The part that `ids` stand for, if it begins with them."""
        whole, size = self.whole(), len(ids)
        if not whole.token_ids.startswith(ids):
            return None
        tops = (values[: size * self.top] for values in whole[2:])
        return TokenData(self.prompt_ids, self.top, PerToken(ids, whole.logprobs[:size], *tops))

    def is_like(self, other: "TokenData") -> bool:
        """Whether the values of one can follow those of the other."""
        return self.top == other.top and self.prompt_ids == other.prompt_ids

    def after_given(self, ids: bytes) -> "TokenData":
        """After tokens that the model read, and did not choose."""
        count = len(ids) // ID_BYTES
        tops = count * self.top
        given = PerToken(ids, _NO_LOGPROB * count, _NO_ID * tops, _NO_LOGPROB * tops)
        return TokenData(self.prompt_ids, self.top, _joined([given, self.whole()]))

    def _back_to(self, start: "TokenData | None") -> tuple[list[PerToken], bool]:
        pieces = []
        link: TokenData | None = self
        while link is not None and link is not start:
            pieces.append(link.added)
            link = link.before
        return pieces[::-1], link is start

    def _values(self) -> tuple[bytes, int, PerToken]:
        return self.prompt_ids, self.top, self.whole()


def _joined(pieces: list[PerToken]) -> PerToken:
    return PerToken._make(map(b"".join, zip(*pieces, strict=True)))
