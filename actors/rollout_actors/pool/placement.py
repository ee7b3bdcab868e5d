"""Gives a pool's waiting requests to the replicas that have room for them. No I/O."""

from functools import partial

from rollout.config.model import ModelConfig
from rollout.serving import Capacity
from rollout_actors.pool.replica_state import Fill, PendingRequest, ReplicaState
from rollout_actors.pool.routing import Footprints, route
from rollout_actors.pool.waiting import Waiting


class Placement:
    def __init__(self, config: ModelConfig) -> None:
        self.waiting = Waiting()
        self.fill = Fill()
        self.footprints = Footprints()
        self.capacity = Capacity(config.max_requests or 256)
        """Of the replica that started last."""
        self.open: list[ReplicaState] = []
        """The replicas that take ordinary work."""
        self._most = config.most_replicas
        self._typical_tokens = 0.0

    @property
    def has_room(self) -> bool:
        """The queue holds a replica's worth to spare, and more to show that the pool could grow."""
        spare = 1 + self._most - len(self.open)
        return len(self.waiting) < spare * self._slots

    @property
    def is_bottleneck(self) -> bool:
        return len(self.open) >= self._most and not self.has_room

    @property
    def backlog(self) -> float:
        """What waits, in full replicas."""
        return self.waiting.backlog(self._slots)

    def dispatch(self, ready: list[ReplicaState]) -> None:
        ready = [replica for replica in ready if not replica.draining]
        self.waiting.suspects.isolate(ready)
        self.open = [replica for replica in ready if not replica.isolating]
        if self.waiting.retries:
            # A broken replica is always the idlest, and must not get them again.
            sound = [replica for replica in self.open if replica.healthy and not replica.failing]
            self.waiting.retries.drain(partial(self._place, sound or self.open))
        self.waiting.fresh.drain(partial(self._place, self.open))

    @property
    def _slots(self) -> float:
        """How many requests of the usual size fill a replica."""
        requests: float = self.capacity.requests
        if self.capacity.tokens and self._typical_tokens:
            requests = max(1, min(requests, self.capacity.tokens / self._typical_tokens))
        return max(1, requests * self.fill.batches)

    def _place(self, replicas: list[ReplicaState], pending: PendingRequest) -> bool:
        """Give the request to one of `replicas`, unless all are full."""
        preferred = pending.affinity.replicas.get(self)
        replica = route(preferred if preferred in replicas else None, replicas)
        if replica is None:
            return False
        if self.capacity.tokens:
            pending.tokens = self.footprints.of(pending.request)
            self._typical_tokens += (pending.tokens - self._typical_tokens) / 8
        pending.affinity.replicas[self] = replica
        replica.give(pending)
        return True
