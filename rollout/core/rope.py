"""A sequence that shares its start with the one that it was made from."""

import itertools
from collections.abc import Callable
from hashlib import blake2b
from typing import Any, Generic, TypeVar

from rollout.base.hashing import fed

S = TypeVar("S", str, bytes, tuple[str, ...], tuple[int, ...], tuple[float, ...])
T = TypeVar("T")

_BLOCK_LINKS = 16
_HASHED_LINKS = 4


class Rope(Generic[S]):
    """Immutable. Adding to it costs what is added, in time and in memory."""

    __slots__ = ("__weakref__", "_block", "_depth", "_hashed", "added", "before", "length")

    def __init__(self, added: S, before: "Rope[S] | None" = None) -> None:
        self.added: S = added
        self.before: Rope[S] | None = before
        self.length: int = len(added) if before is None else before.length + len(added)
        self._depth: int = 1 if before is None else before._depth + 1
        self._block: tuple[S, Rope[S] | None] | None = None
        """On every sixteenth link: the last sixteen as one piece, and the link before them."""
        self._hashed: blake2b | None = None
        """On every fourth link, once a digest has passed it: the hash's state after it."""

    def __len__(self) -> int:
        return self.length

    def __add__(self, added: S) -> "Rope[S]":
        return Rope(added, self) if added else self

    def __reduce__(self) -> tuple[Any, ...]:
        """Link by link, a long rope would overflow the stack."""
        return Rope, (self.whole(),)

    def whole(self) -> S:
        pieces = []
        link: Rope[S] | None = self
        while link is not None:
            if link._depth % _BLOCK_LINKS:
                pieces.append(link.added)
                link = link.before
            else:
                piece, link = link._block or link._make_block()
                pieces.append(piece)
        return _join_backwards(pieces)

    def digest(self: "Rope[Any]") -> bytes:
        """Of a text, bytes or texts, however they are divided into links. It reads few of them."""
        unread = []
        link: Rope[Any] | None = self
        while link is not None and link._hashed is None:
            unread.append(link)
            link = link.before
        state = (
            link._hashed.copy() if link is not None and link._hashed else blake2b(digest_size=16)
        )
        for link in reversed(unread):
            if isinstance(added := link.added, tuple):
                fed(state, added)
            else:
                state.update(added.encode() if isinstance(added, str) else added)
            if link._depth % _HASHED_LINKS == 1:
                link._hashed = state.copy()
        return state.digest()

    def end(self, least: int) -> S:
        """Its last links, which hold `least` items or more unless they are all of it."""
        pieces, start = [self.added], self.length - least
        link = self.before
        while link is not None and link.length > start:
            pieces.append(link.added)
            link = link.before
        return _join_backwards(pieces)

    def beyond(self, start: "Rope[S]") -> S | None:
        """What follows `start`, or None if it does not begin so. Quick if it was made from it."""
        if self.before is start:
            return self.added
        pieces = [self.added[:0]]
        link: Rope[S] | None = self
        while link is not None and link.length > start.length:
            pieces.append(link.added)
            link = link.before
        if link is start:
            return _join_backwards(pieces)
        whole = self.whole()
        return whole[start.length :] if whole[: start.length] == start.whole() else None

    def grown_to(self, whole: S) -> "Rope[S]":
        """`whole`, sharing this rope if it begins with it."""
        if whole[: self.length] == self.whole():
            return self + whole[self.length :]
        return Rope(whole)

    def _make_block(self) -> "tuple[S, Rope[S] | None]":
        pieces = []
        link: Rope[S] | None = self
        for _ in range(_BLOCK_LINKS):
            assert link is not None
            pieces.append(link.added)
            link = link.before
        self._block = _join_backwards(pieces), link
        return self._block


def _join_backwards(pieces: list[S]) -> S:
    pieces.reverse()
    first: Any = pieces[0]
    joined: S
    if isinstance(first, tuple):
        joined = tuple(itertools.chain.from_iterable(pieces))  # type: ignore[assignment]
    else:
        joined = first[:0].join(pieces)
    return joined


def built(build: Callable[[Any], T]) -> T:
    """An attribute that is built at each reading, until a value is assigned to it."""
    return _Built(build)  # type: ignore[return-value]


class _Built:
    def __init__(self, build: Callable[[Any], object]) -> None:
        self._build = build

    def __get__(self, holder: object, kind: object = None) -> object:
        return self if holder is None else self._build(holder)
