"""Finds the request that kills replicas, without failing any other. No I/O.

A request that was present at two deaths is a suspect, and runs apart from ordinary work. Only
deaths while it is alone count against it. A few suspects run alone at once. A whole batch of them
is first narrowed down in quarters: two chance deaths must not make a GPU run hundreds of long
requests one after another. A long request meets many chance deaths, so they are forgotten once it
has written steadily on another replica.
"""

from collections import deque
from collections.abc import Sequence

from rollout_actors.pool.replica_state import PendingRequest, ReplicaState

DEATHS_BEFORE_ISOLATION = 2
MAX_DEATHS_ALONE = 2
FEW = 16
LOST_NODE_WEIGHT = 1 / 16
"""Hardly a request's fault; but one that takes whole nodes down must not go on for ever."""
QUEUED_WEIGHT = 1 / 4
"""It had long waited behind the batch; but it may have begun just before the death."""
STEADY_SECONDS = 30.0
"""A killer is continued from just before the token that kills, so it never writes for this long.

One that kills only after so long is never blamed. It gets further on each try, and so it ends.
"""


def is_steady(pending: PendingRequest) -> bool:
    return pending.writing_seconds >= STEADY_SECONDS


def is_suspect(pending: PendingRequest) -> bool:
    return pending.deaths >= DEATHS_BEFORE_ISOLATION


def is_guilty(pending: PendingRequest) -> bool:
    return pending.deaths_alone >= MAX_DEATHS_ALONE


def mark_present(replica: ReplicaState, blameless: bool) -> None:
    """Note a replica's death on the requests that it had."""
    count = len(replica.requests)
    for pending in replica.requests.values():
        was_queued = not pending.pieces and replica.wrote_at - pending.sent >= STEADY_SECONDS
        weight = LOST_NODE_WEIGHT if blameless else QUEUED_WEIGHT if was_queued else 1
        if is_steady(pending):
            pending.deaths = pending.deaths_alone = 0
        if count == 1 and is_suspect(pending):
            pending.deaths_alone += weight
        pending.deaths += weight
        pending.company = count // 4 if count > FEW else 1


class Suspects(deque[PendingRequest]):
    @property
    def backlog(self) -> float:
        """In replicas."""
        return sum(1 / pending.company for pending in self)

    def isolate(self, ready: Sequence[ReplicaState]) -> None:
        """Give suspects to each empty replica, and have one replica empty itself if none will.

        Replicas that have served before are preferred: a new one may sit on a broken GPU. Suspects
        that write steadily need not end first: the next ones join them, and then ordinary work.
        """
        trusted = [replica for replica in ready if replica.healthy] or ready
        for replica in ready:
            requests = replica.requests.values()
            if requests and (not replica.isolating or any(map(_is_on_trial, requests))):
                continue
            if not self or all(map(is_suspect, requests)):
                replica.isolating = replica in trusted and self._give_next(replica)
        if self and trusted and not any(replica.isolating for replica in ready):
            min(trusted, key=lambda replica: replica.load).isolating = True

    def _give_next(self, replica: ReplicaState) -> bool:
        """As many as may run together. False if it got none."""
        if replica.load >= 1:
            return False
        given = 0
        while self and given < self[0].company:
            if not (pending := self.popleft()).future.done():
                replica.give(pending)
                given += 1
                if given >= pending.company:
                    break
        return given > 0


def _is_on_trial(pending: PendingRequest) -> bool:
    return is_suspect(pending) and not is_steady(pending)
