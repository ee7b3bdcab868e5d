"""Which replica takes a request. No I/O."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Protocol, TypeVar

MARGIN = 0.5
"""How much busier than the idlest replica a problem's own may be, and still get its requests."""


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
