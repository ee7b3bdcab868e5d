"""The requests of a pool that no replica has yet, in the order in which they will go. No I/O."""

import heapq
from collections.abc import Callable

from rollout_actors.pool.lease import Lease
from rollout_actors.pool.poison import Suspects, is_suspect
from rollout_actors.pool.replica_state import PendingRequest
from rollout_actors.pool.scouting import Held
from rollout_actors.pool.wave import Wave


class Queue:
    """The oldest problem's requests come first."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, PendingRequest]] = []

    def __len__(self) -> int:
        return len(self._heap)

    def push(self, pending: PendingRequest) -> None:
        heapq.heappush(self._heap, (pending.affinity.priority, pending.ticket, pending))

    def drain(self, place: Callable[[PendingRequest], bool]) -> None:
        """Hand requests to `place` until it has no room for one. Cancelled ones are dropped."""
        while self._heap:
            _, _, pending = self._heap[0]
            if not pending.future.done() and not place(pending):
                return
            heapq.heappop(self._heap)

    def drop(self, lease: Lease) -> None:
        self._heap = sorted(entry for entry in self._heap if entry[2].lease is not lease)


class Waiting:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.fresh = Queue()
        self.held = Held(clock)
        self.wave = Wave(clock)
        self.retries = Queue()
        self.suspects = Suspects()

    def __len__(self) -> int:
        return self._ordinary + len(self.suspects)

    def add(self, pending: PendingRequest) -> None:
        if is_suspect(pending):
            self.suspects.appendleft(pending)
        elif pending.failures or pending.deaths >= 1:
            self.retries.push(pending)
        else:
            self.fresh.push(pending)

    def drop(self, lease: Lease) -> None:
        self.fresh.drop(lease)
        self.held.drop(lease)
        self.wave.drop(lease)
        self.retries.drop(lease)
        self.suspects = Suspects(each for each in self.suspects if each.lease is not lease)

    def backlog(self, slots: float) -> float:
        """In replicas, each of which holds `slots` ordinary requests."""
        return self._ordinary / slots + self.suspects.backlog

    @property
    def _ordinary(self) -> int:
        return len(self.fresh) + len(self.held) + len(self.wave) + len(self.retries)
