"""Which replica takes a request, and how much room a request takes. No I/O."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from rollout.core.generation import GenerateRequest

MARGIN = 0.5
"""How much busier than the idlest replica a problem's own may be, and still get its requests."""

_CHARACTERS_PER_TOKEN = 3
_FIRST_GUESS = 32_768
_MEMORY = 1 - 1 / 512


class Loaded(Protocol):
    load: float
    """1 is a full batch, and a short queue behind it."""


R = TypeVar("R", bound=Loaded)
_load = attrgetter("load")


def route(preferred: R | None, replicas: Sequence[R]) -> R | None:
    """`preferred`, which has the problem's prefixes, or else the idlest. None if all are full."""
    if preferred is not None and preferred.load < MARGIN:
        return preferred
    idlest = min(replicas, key=_load, default=None)
    if idlest is None:
        return None
    if preferred is not None and preferred.load < min(idlest.load, 1) + MARGIN:
        return preferred
    return idlest if idlest.load < 1 else None


@dataclass
class _Lengths:
    total: float = 0.0
    squares: float = 0.0
    doubt: float = 1.0
    """The weight that the first guess still has."""


class Footprints:
    """Estimates the KV-cache tokens that a request holds, on average, while it runs.

    A request that generates L tokens holds L / 2 of them on average, for a time in proportion to
    L. So a running request holds E[L^2] / 2E[L]: long outputs count for more than their share.
    The estimate starts at the longest allowed output, because short ones finish first.
    """

    def __init__(self) -> None:
        # Single steps and whole solutions differ in their stop strings, and are kept apart.
        self._seen: dict[tuple[str, ...], _Lengths] = defaultdict(_Lengths)

    def of(self, request: Any) -> float:
        if not isinstance(request, GenerateRequest):
            return 0.0
        characters = len(request.prefix.text) + sum(len(m.content) for m in request.messages)
        seen = self._seen[request.sampling.stop]
        longest = min(request.sampling.max_tokens or _FIRST_GUESS, _FIRST_GUESS)
        output = seen.doubt * longest + (1 - seen.doubt) * seen.squares / max(seen.total, 1)
        return characters / _CHARACTERS_PER_TOKEN + output / 2

    def observe(self, request: GenerateRequest, generated: int) -> None:
        seen = self._seen[request.sampling.stop]
        seen.doubt *= 1 - 1 / 8
        seen.total = seen.total * _MEMORY + generated
        seen.squares = seen.squares * _MEMORY + generated**2
