"""Gathers the requests to a verifier that shares its GPU with the generator. No I/O.

An idle engine starts on the first request that it gets, and reads all its weights for those few
tokens. On a shared GPU that time is the generator's loss, so the scores go in a few large waves.
"""

from collections.abc import Callable

from rollout_actors.pool.lease import Lease
from rollout_actors.pool.replica_state import PendingRequest

_PLENTY = 2
"""A wave waits only while the generator has more than this many times as many requests."""
_LONG_SECONDS = 0.5
"""An older wave goes when it is next looked at, which the pool does at every tick."""


class Wave:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._requests: list[PendingRequest] = []
        self._began = 0.0

    def __len__(self) -> int:
        return len(self._requests)

    def add(self, pending: PendingRequest) -> None:
        if not self._requests:
            self._began = self._clock()
        self._requests.append(pending)

    def take_if_due(self, generating: int, batch: float) -> list[PendingRequest]:
        """`generating` requests are on the generator, and `batch` would fill a verifier replica."""
        is_small = len(self) < min(generating / _PLENTY, batch)
        if is_small and self._clock() < self._began + _LONG_SECONDS:
            return []
        requests, self._requests = self._requests, []
        return requests

    def drop(self, lease: Lease) -> None:
        self._requests = [pending for pending in self._requests if pending.lease is not lease]
