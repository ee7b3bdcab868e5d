"""The tokens of a generation that has not ended, kept so that another replica can finish it."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from rollout.core.generation import ID_BYTES, GenerateRequest


class Place(NamedTuple):
    """A point in one particular text. Two tries at a request may have written different ones."""

    tokens: int = 0
    checksum: int = 0
    """Of the ids before it."""


class Piece(NamedTuple):
    """A stretch of the tokens that a request has generated. The fields are as in `Completion`."""

    ids: bytes = b""
    logprobs: bytes = b""
    top_ids: bytes = b""
    top_logprobs: bytes = b""
    start: int = 0
    checksum: int = 0
    """With `start`, the `Place` at which it begins."""

    @property
    def tokens(self) -> int:
        return len(self.ids) // ID_BYTES

    @property
    def end(self) -> Place:
        return Place(self.start + self.tokens, zlib.crc32(self.ids, self.checksum))


@dataclass(frozen=True)
class ContinuedRequest(GenerateRequest):
    """It travels as far as a replica. The engine gets the plain request, and a `Draft`."""

    kept: Piece = Piece()  # noqa: RUF009  It is immutable.

    def plain(self) -> GenerateRequest:
        return GenerateRequest(**{name: v for name, v in vars(self).items() if name != "kept"})


def continued(request: GenerateRequest, pieces: Sequence[Piece]) -> ContinuedRequest:
    """The request, to go on after any tokens that it has kept and then these."""
    if isinstance(request, ContinuedRequest):
        pieces = [request.kept, *pieces]
        request = request.plain()
    return ContinuedRequest(**vars(request), kept=_joined(pieces))


def longest_start(pieces: Iterable[Piece]) -> Piece:
    """The longest start of one text that they make up, in whatever order and with any missing."""
    reaching: dict[Place, Piece | None] = {Place(): None}
    for piece in sorted(pieces, key=attrgetter("start")):
        if Place(piece.start, piece.checksum) in reaching:
            reaching.setdefault(piece.end, piece)
    chain = []
    place = max(reaching)
    while last := reaching[place]:
        chain.append(last)
        place = Place(last.start, last.checksum)
    return _joined(chain[::-1])


def _joined(pieces: Sequence[Piece]) -> Piece:
    return Piece(
        b"".join(piece.ids for piece in pieces),
        b"".join(piece.logprobs for piece in pieces),
        b"".join(piece.top_ids for piece in pieces),
        b"".join(piece.top_logprobs for piece in pieces),
    )
