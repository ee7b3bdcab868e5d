"""Gives a pool's waiting requests to the replicas that have room for them. No I/O."""

from collections.abc import Callable
from functools import partial

from rollout.config.model import ModelConfig
from rollout.config.verifier import VerifierConfig
from rollout.core.generation import GenerateRequest
from rollout.serving import Capacity
from rollout_actors.pool.footprints import Footprints, prefix_tokens
from rollout_actors.pool.load import Fill
from rollout_actors.pool.replica_state import PendingRequest, ReplicaState
from rollout_actors.pool.residents import Residents
from rollout_actors.pool.routing import route
from rollout_actors.pool.waiting import Waiting

LONG_TOKENS = 1024
"""A long request's output holds more than this on average, and `LONG_RATIO` times its prefix."""
LONG_RATIO = 4


class Placement:
    def __init__(self, config: ModelConfig, clock: Callable[[], float]) -> None:
        self.waiting = Waiting(clock)
        self.fill = Fill()
        self.footprints = Footprints()
        self.residents = Residents()
        self.capacity = Capacity(config.max_requests or 256)
        """Of the replica that started last."""
        self.open: list[ReplicaState] = []
        """The replicas that take ordinary work."""
        self._most = config.most_replicas
        self._sends_waves = isinstance(config, VerifierConfig) and config.shares_gpu
        self._typical_tokens = 0.0

    @property
    def has_room(self) -> bool:
        """The queue holds a replica's worth to spare, and more to show that the pool could grow."""
        spare = 1 + self._most - len(self.open)
        held = self.waiting.held
        if held and not held.has_room(self._batch):
            return len(self.waiting) < spare * self._slots
        return len(self.waiting) - len(held) < spare * self._slots

    @property
    def is_bottleneck(self) -> bool:
        return len(self.open) >= self._most and not self.has_room

    @property
    def backlog(self) -> float:
        """What waits, in full replicas."""
        return self.waiting.backlog(self._slots)

    def add(self, pending: PendingRequest) -> None:
        waiting, request = self.waiting, pending.request
        if waiting.held:
            for sibling in waiting.held.take_overdue(pending.ticket, self._batch):
                waiting.add(sibling)
        if self.capacity.tokens and isinstance(request, GenerateRequest):
            pending.prefix_tokens = prefix_tokens(request)
            if self not in pending.affinity.replicas:  # None of its problem's has run here.
                output = self.footprints.output(request)
                pending.is_long = (
                    output > LONG_TOKENS and output > LONG_RATIO * pending.prefix_tokens
                )
                if pending.is_long and waiting.held.hold(pending):
                    return
        if self._sends_waves:
            waiting.wave.add(pending)
        else:
            waiting.add(pending)

    def release_wave(self, generating: int) -> None:
        """If it is due, beside a generator that has so many requests.

        A wave stays within the queue's spare room, or the pool would look like the bottleneck.
        """
        for pending in self.waiting.wave.take_if_due(generating, self._slots):
            self.waiting.add(pending)

    def dispatch(self, ready: list[ReplicaState]) -> bool:
        """False if it has kept places for scouts that may come within `SCOUTING_SECONDS`."""
        waiting = self.waiting
        ready = [replica for replica in ready if not replica.draining]
        waiting.suspects.isolate(ready)
        self.open = [replica for replica in ready if not replica.isolating]
        if waiting.retries:
            # A broken replica is always the idlest, and must not get them again.
            sound = [replica for replica in self.open if replica.healthy and not replica.failing]
            waiting.retries.drain(partial(self._place, sound or self.open))
            if not (waiting.fresh or waiting.held):
                waiting.retries.drain(self._try_out)
        first_waiting = self.residents.first_without_room(self._cache_tokens)

        def place(pending: PendingRequest) -> bool:
            return pending.affinity.priority < first_waiting and self._place(self.open, pending)

        waiting.fresh.drain(place)
        while waiting.held and route(None, self.open):
            if waiting.held.is_filling(self._batch):
                return False
            for sibling in waiting.held.take_longest():
                waiting.add(sibling)
            waiting.fresh.drain(place)
        return True

    def expire_residents(self, seconds: float) -> None:
        running = (pending for replica in self.open for pending in replica.requests.values())
        self.residents.expire(seconds, running, self._cache_tokens)

    @property
    def _cache_tokens(self) -> int:
        return (self.capacity.tokens or 0) * len(self.open)

    @property
    def _slots(self) -> float:
        """How many requests of the usual size fill a replica."""
        requests: float = self.capacity.requests
        if self.capacity.tokens and self._typical_tokens:
            requests = max(1, min(requests, self.capacity.tokens / self._typical_tokens))
        return max(1, requests * self.fill.batches)

    @property
    def _batch(self) -> float:
        return self._slots * max(1, len(self.open))

    def _try_out(self, pending: PendingRequest) -> bool:
        """With only retries left, a new replica needs one of them to show that it is sound."""
        idle = [replica for replica in self.open if not (replica.requests or replica.failing)]
        return not pending.failures and self._place(idle, pending)

    def _place(self, replicas: list[ReplicaState], pending: PendingRequest) -> bool:
        """Give the request to one of `replicas`, unless all are full."""
        preferred = None if pending.is_long else pending.affinity.replicas.get(self)
        replica = route(preferred if preferred in replicas else None, replicas)
        if replica is None:
            return False
        pending.affinity.replicas[self] = replica
        request = pending.request
        if (
            self.capacity.tokens
            and isinstance(request, GenerateRequest)
            and not pending.output_tokens
        ):
            unfinished = replica.unfinished_tokens * len(replicas)
            pending.output_tokens = max(
                self.footprints.output(request, unfinished), pending.kept_tokens
            )
        replica.give(pending)
        each = replica.holdings.tokens / len(replica.requests)
        self._typical_tokens += (each - self._typical_tokens) / 8
        return True
