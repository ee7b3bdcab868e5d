"""How a replica learns what a running request has written, and hands an engine what was kept.

An engine that never calls `draft_of` starts a lost request again from nothing.
"""

from collections.abc import Callable
from contextvars import ContextVar

from rollout.core.generation import GenerateRequest
from rollout.core.pieces import Piece, Place

_current: ContextVar["Draft"] = ContextVar("draft")


class Draft:
    """One try at one request."""

    __slots__ = ("_reported", "_request", "kept", "since")

    def __init__(self, kept: Piece | None = None) -> None:
        self.kept = kept
        """What earlier tries generated. The completion starts with it, and counts it as generated.
        The rest must not use the same random numbers again."""
        self.since: Callable[[int], Piece | None] | None = None
        """The engine sets it, to give the generated tokens from this index on, the kept ones
        included. It gives None once the text has ended. It is called on the engine's loop."""
        self._reported = kept.end if kept else Place()
        self._request: object = None

    def offer(self, request: object) -> None:
        """Let the engine that this task is about to call with `request` find it."""
        self._request = request
        _current.set(self)

    def take_new(self, least: int) -> Piece | None:
        """What was written since the last piece, once the text has `least` tokens."""
        start, checksum = self._reported
        if not self.since or not (given := self.since(start)):
            return None
        # A user's engine may give arrays, whose lengths are not in bytes.
        ids, logprobs, top_ids, top_logprobs = (bytes(memoryview(each)) for each in given[:4])
        piece = Piece(ids, logprobs, top_ids, top_logprobs, start, checksum)
        if not ids or start + piece.tokens < least:
            return None
        self._reported = piece.end
        return piece


def draft_of(request: GenerateRequest) -> Draft | None:
    """Call it in `run`. Only the very request that the replica passed has one, and only once.

    So an engine that wraps another, and alters or repeats requests, never mixes up their texts.
    """
    draft = _current.get(None)
    if draft is None or draft._request is not request:
        return None
    draft._request = None
    return draft
