"""Starts the likely longest solutions first, so that a run does not end waiting for a few. No I/O.

A problem's solutions have like lengths. So its first request goes ahead as a scout, and its
siblings are held until a replica has room. Then those go whose scout has taken longest (as in Seer,
Qin et al. 2025).
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from rollout_actors.pool.lease import Lease
from rollout_actors.pool.replica_state import PendingRequest

LOOKAHEAD = 8
"""How many batches of siblings may be held. Their scouts are one batch at most."""
PATIENCE = 2
"""Siblings go, however short, once this many times as many requests have come after them."""
SCOUTING_SECONDS = 0.01
"""Problems are admitted one by one. After a gap this long, no more are taken to be coming."""
_STILL_RUNNING = 2
"""A scout that still runs is taken to be half done."""


@dataclass(eq=False)
class _Group:
    scout: PendingRequest
    siblings: list[PendingRequest] = field(default_factory=list)

    def likely_seconds(self, now: float) -> float:
        scout = self.scout
        return _STILL_RUNNING * (now - scout.sent) if scout.is_running else scout.seconds


class Held:
    """The siblings of scouts. `batch` is how many requests fill all of a pool's replicas."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._groups: list[_Group] = []
        self._newest: _Group | None = None
        self._count = 0
        self._held_at = 0.0

    def __len__(self) -> int:
        return self._count

    def has_room(self, batch: float) -> bool:
        return len(self._groups) < batch and self._count < LOOKAHEAD * batch

    def is_filling(self, batch: float) -> bool:
        return self.has_room(batch) and self._clock() < self._held_at + SCOUTING_SECONDS

    def hold(self, pending: PendingRequest) -> bool:
        """False if it is to be its problem's scout."""
        group = self._newest
        if group is None or group.scout.affinity is not pending.affinity:
            self._newest = _Group(pending)
            return False
        if not group.siblings:
            self._groups.append(group)
        group.siblings.append(pending)
        self._count += 1
        self._held_at = self._clock()
        return True

    def take_longest(self) -> list[PendingRequest]:
        now = self._clock()
        return self._take(max(self._groups, key=lambda group: group.likely_seconds(now)))

    def take_overdue(self, ticket: int, batch: float) -> list[PendingRequest]:
        """`ticket` is that of the newest request."""
        oldest = self._groups[0]
        is_overdue = ticket - oldest.scout.ticket > PATIENCE * LOOKAHEAD * batch
        return self._take(oldest) if is_overdue else []

    def drop(self, lease: Lease) -> None:
        for group in [group for group in self._groups if group.scout.lease is lease]:
            self._take(group)

    def _take(self, group: _Group) -> list[PendingRequest]:
        self._groups.remove(group)
        self._count -= len(group.siblings)
        siblings, group.siblings = group.siblings, []
        for sibling in siblings:
            sibling.output_tokens = group.scout.generated / 2  # Still 0 if the scout has not ended.
        return siblings
