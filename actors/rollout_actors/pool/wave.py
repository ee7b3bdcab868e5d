"""Gathers the searches' requests to a verifier that shares its GPU. No I/O.

An idle engine starts on the first request that it gets, and reads all its weights for those few
tokens. On a shared GPU that time is the generator's loss, so the scores go in a few large waves.
"""

from collections.abc import Callable

from rollout_actors.pool.lease import Lease
from rollout_actors.pool.replica_state import PendingRequest

SEARCHES_SHARE = 1 / 8
"""A wave goes once it has so many of the searches. The others keep the generator busy."""
LONGEST_SECONDS = 0.5


class Wave:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._requests: list[PendingRequest] = []
        self._problems: set[int] = set()
        self._began = 0.0

    def __len__(self) -> int:
        return len(self._requests)

    def add(self, pending: PendingRequest) -> None:
        if not self._requests:
            self._began = self._clock()
        self._requests.append(pending)
        self._problems.add(pending.affinity.priority)

    def take_if_due(self, searches: int) -> list[PendingRequest]:
        """`searches` is how many are under way."""
        is_large = len(self._problems) >= SEARCHES_SHARE * searches
        if not is_large and self._clock() < self._began + LONGEST_SECONDS:
            return []
        requests, self._requests, self._problems = self._requests, [], set()
        return requests

    def drop(self, lease: Lease) -> None:
        self._requests = [pending for pending in self._requests if pending.lease is not lease]
        self._problems = {pending.affinity.priority for pending in self._requests}
