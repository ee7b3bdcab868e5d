"""What passes between a pool and its replicas."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from rollout.serving import Capacity

Batch = Sequence[tuple[int, Any]]
"""Requests or results, each with the ticket that the pool gave it."""


class Fault(NamedTuple):
    """An exception as a value. Its class is one of `rollout.errors`, or else `Exception`."""

    error: type[Exception]
    message: str


class Ready(NamedTuple):
    capacity: Capacity
    parameters: int | None = None


class Collected(NamedTuple):
    results: Batch
    progress: int


class ReplicaLost(Exception):
    def __init__(self, cause: str, blameless: bool = False) -> None:
        super().__init__(cause)
        self.blameless = blameless
        """Its node went away, which no request can have caused."""


class Handle(Protocol):
    """A pool's end of one replica. Any call raises `ReplicaLost` once the replica is gone."""

    async def start(self) -> Ready | Fault: ...

    async def loading(self) -> int:
        """Returns once the replica is placed. The number changes while start-up makes headway."""
        ...

    async def submit(self, requests: Batch, cancelled: Sequence[int]) -> None: ...

    async def collect(self) -> Collected:
        """All that has finished. With nothing to give, it waits for a second."""
        ...

    async def stop(self, gently: bool) -> None: ...
