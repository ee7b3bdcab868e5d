"""A queue of requests over a changing set of replicas.

Every request ends as exactly one result or one error, whatever happens to the replicas, or is
withdrawn and gives its cost. A replica's death charges no request an attempt, and a long one
goes on from its last piece. `Placement` decides where and when a request runs, and `Fleet` which
replicas there are.
"""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from rollout.context.calls import Submitted
from rollout.core.generation import GenerateRequest
from rollout.core.pieces import ContinuedRequest, Piece
from rollout.errors import EngineDied, FinalCause, RequestError, RolloutError
from rollout.runs.specs import Spec
from rollout.serving import Capacity, Request, Usage
from rollout.store.logs import ReplicaLog
from rollout_actors.notices import Repeats
from rollout_actors.pool.fleet import Fleet
from rollout_actors.pool.lease import Lease
from rollout_actors.pool.placement import Placement
from rollout_actors.pool.poison import is_guilty, is_steady, is_suspect, mark_present
from rollout_actors.pool.replica_state import Affinity, PendingRequest, ReplicaState
from rollout_actors.pool.scouting import SCOUTING_SECONDS
from rollout_actors.pool.stats import PoolStats, usage_of
from rollout_actors.protocol import Collected, Fault, Handle, ReplicaLeft, ReplicaLost

MAX_FAILURES = 3
MAX_FAILING_PROBLEMS = 8
MAX_FRUITLESS_DEATHS = 8
TICK_SECONDS = 0.5

R = TypeVar("R")


class Pool:
    def __init__(self, name: str, spec: Spec, launch: Callable[[Spec], Handle]) -> None:
        self.spec = spec
        self.stopped: str | None = None
        """Why the pool can serve nothing more."""
        self.events: list[str] = []
        self.logs: list[ReplicaLog] = []
        """Of replicas that have failed. The scheduler takes these and the events away."""
        self.downstream: list[Pool] = []
        """The pools that take this one's results."""
        self.upstream: list[Pool] = []
        """The pools whose results this one takes."""
        self._name = name
        self._leases: dict[Lease, Callable[[], None]] = {}
        self._loop = asyncio.get_running_loop()
        self._placement = Placement(spec.replicas, self._loop.time)
        self._fleet = Fleet(name, spec, launch, self._placement.fill, self)
        self._repeats = Repeats()
        self._tickets = itertools.count()
        self._dispatch_due = False
        self._has_served = False
        self._fruitless_deaths = 0
        self._ticker = asyncio.create_task(self._tick())

    def lease(self, wake: Callable[[], None]) -> Lease:
        """`wake` is called whenever the pool may have room again, or has stopped."""
        lease = Lease()
        self._leases[lease] = wake
        return lease

    def pause(self, lease: Lease) -> None:
        """Let the lease's running requests finish, and start no more of them."""
        lease.paused = True
        self._placement.waiting.drop(lease)

    def release(self, lease: Lease) -> None:
        self.pause(lease)
        for replica in self._fleet.replicas:
            replica.release(lease, len(self._leases))
        lease.released = True
        del self._leases[lease]

    def submit(self, lease: Lease, affinity: Affinity, request: Request[R]) -> Submitted[R]:
        pending = PendingRequest(
            next(self._tickets), request, self._loop.create_future(), affinity, lease
        )
        if type(request) is ContinuedRequest:
            pending.kept_tokens = request.kept.tokens
        self._enqueue(pending)
        return pending

    def forget(self, affinity: Affinity) -> None:
        """The problem will not read its texts again, so they need no room in the caches."""
        if self._placement.residents.forget(affinity.priority):
            self._dispatch_soon()

    @property
    def has_room(self) -> bool:
        return self._placement.has_room

    @property
    def loading(self) -> bool:
        return self._fleet.loading

    @property
    def is_bottleneck(self) -> bool:
        return self._placement.is_bottleneck

    @property
    def is_idle(self) -> bool:
        return not self._leases

    @property
    def on_shared_gpus(self) -> int:
        """How many requests its replicas have, if they share their GPUs."""
        sharing = self._fleet.ready if self.spec.replicas.shares_gpu else ()
        return sum(len(replica.requests) for replica in sharing)

    def tokens(self, lease: Lease) -> int:
        """Generated or scored for it, unfinished and cancelled requests included."""
        parts = (
            replica.unfinished_part(lease, len(self._leases)) for replica in self._fleet.replicas
        )
        return round(lease.tokens + sum(parts))

    def stats(self, lease: Lease) -> PoolStats:
        ready = self._fleet.ready
        return replace(
            lease.stats,
            ready=len(ready),
            starting=len(self._fleet.replicas) - len(ready),
            queued=len(self._placement.waiting),
            running=sum(
                pending.lease is lease for replica in ready for pending in replica.requests.values()
            ),
            tokens=self.tokens(lease),
            served=[lease.served[replica] for replica in dict.fromkeys([*lease.served, *ready])],
            parameters=self._fleet.parameters,
            context=self._fleet.context,
            loading=self.loading,
        )

    async def close(self) -> None:
        self._ticker.cancel()
        await self._fleet.close()

    def replica_ready(self, capacity: Capacity) -> None:
        self._placement.capacity = capacity
        self._dispatch_soon()

    def deliver(self, replica: ReplicaState, collected: Collected) -> None:
        replica.unfinished_tokens += collected.tokens - replica.tokens
        replica.tokens = collected.tokens
        for notice in collected.notices:
            if self._repeats.is_new(notice, self._loop.time()):
                self.events.append(f"{self._name}: {notice}")
        if collected.pieces:
            self._keep(replica, collected.pieces)
        lost = None
        for ticket, result in collected.results:
            if type(result) is Fault and result.error is EngineDied:
                lost = ReplicaLost(result.message, fault=result)
                continue
            pending = replica.take(ticket)
            if pending is None:
                continue
            try:
                self._answer(replica, pending, result)
            except Exception as error:  # No replica has the request now, so it must end here.
                cause = f"{type(error).__name__}: {error}"
                pending.abandon(RequestError(f"the {self._name}'s result is unusable: {cause}"))
            if type(result) is Fault and len(replica.failing) >= MAX_FAILING_PROBLEMS:
                lost = ReplicaLost(f"it fails every request: {result.message}", blameless=True)
        if lost:
            raise lost
        if collected.is_leaving:
            raise ReplicaLeft
        self._dispatch_soon()

    def replica_died(self, replica: ReplicaState, cause: str, blameless: bool) -> None:
        for lease in self._leases:
            lease.stats.deaths += 1
        self.events.append(f"lost a {self._name} replica: {cause}")
        if not blameless:
            self._fruitless_deaths += 1
        if self._fruitless_deaths >= MAX_FRUITLESS_DEATHS + self.spec.replicas.most_replicas:
            self._stop(f"every {self._name} replica dies before it gives a result: {cause}")
        replica.forget_cancelled()
        mark_present(replica, blameless)
        requests = list(replica.requests.values())
        if (
            replica.load > 0.5
            and not (blameless or replica.isolating)
            and any(map(is_suspect, requests))
        ):
            # Either one of them is to blame, or a full batch is more than the engine can bear.
            self._placement.fill.lower()
            self.events.append(f"sending {self._name} replicas smaller batches")
        for pending in reversed(requests):
            pending.replica = None
            if is_guilty(pending):
                self._placement.fill.restore()
                if self._has_served:
                    self._fruitless_deaths = 0
                killer = f"this request kills every {self._name} replica that runs it: {cause}"
                pending.future.set_exception(RequestError(killer))
            else:
                pending.prepare_retry()
                self._enqueue(pending)

    def replica_left(self, replica: ReplicaState, cause: str) -> None:
        if self.spec.kind != "grader":  # It only borrows a model's node.
            self.events.append(f"replacing a {self._name} replica: {cause}")
        replica.forget_cancelled()
        for pending in reversed(replica.requests.values()):
            pending.replica = None
            pending.prepare_retry()
            self._enqueue(pending)

    def replica_removed(self, replica: ReplicaState) -> None:
        for lease in self._leases:
            lease.tokens += replica.unfinished_part(lease, len(self._leases))
        replica.forget_requests()
        self._dispatch_soon()

    def _enqueue(self, pending: PendingRequest) -> None:
        if not pending.lease.paused:
            self._placement.add(pending)
            self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if not self._dispatch_due:
            self._dispatch_due = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        if self._placement.waiting.wave:
            self._placement.release_wave(sum(pool.on_shared_gpus for pool in self.upstream))
        if not self._placement.dispatch(self._fleet.ready):
            self._loop.call_later(SCOUTING_SECONDS, self._dispatch_soon)
        self._wake()

    def _wake(self) -> None:
        for wake in self._leases.values():
            wake()

    def _keep(self, replica: ReplicaState, pieces: Sequence[tuple[int, Piece]]) -> None:
        replica.healthy = True
        replica.wrote_at = now = self._loop.time()
        for ticket, piece in pieces:
            pending = replica.requests.get(ticket)
            if pending and not pending.future.done():
                pending.keep(piece, now)
                if is_steady(pending):
                    self._fruitless_deaths = 0

    def _answer(self, replica: ReplicaState, pending: PendingRequest, result: object) -> None:
        if pending.future.cancelled():
            self._charge_cancelled(replica, pending, usage_of(result))
            return
        pending.lease.served[replica] += 1
        if type(result) is Fault:
            self._fail(replica, pending, result)
        else:
            self._succeed(replica, pending, result)

    def _succeed(self, replica: ReplicaState, pending: PendingRequest, result: Any) -> None:
        self._has_served = True
        self._fruitless_deaths = 0
        replica.healthy = True
        replica.failing.clear()
        pending.seconds = self._loop.time() - pending.sent
        tokens = pending.lease.stats.count(result, pending.seconds, self.spec.is_budgeted)
        replica.charge(pending.lease, tokens - pending.kept_tokens)
        if self._placement.capacity.tokens and isinstance(pending.request, GenerateRequest):
            pending.generated = result.generated_tokens
            self._placement.footprints.observe(pending.request, result.generated_tokens)
        if self._placement.capacity.tokens and pending.cohort is not None:
            self._placement.residents.observe(pending, result)
        pending.future.set_result(result)

    def _charge_cancelled(
        self, replica: ReplicaState, pending: PendingRequest, usage: Usage
    ) -> None:
        if self.spec.kind == "generator":
            generated = (usage.generated_tokens or 0) - pending.kept_tokens
            replica.charge(pending.lease, max(generated, 0))
        else:
            replica.charge(pending.lease, usage.computed_tokens)
        pending.settle(usage)

    def _fail(self, replica: ReplicaState, pending: PendingRequest, fault: Fault) -> None:
        if issubclass(fault.error, RequestError):
            pending.future.set_exception(fault.error(fault.message))
        elif issubclass(fault.error, RolloutError):
            self._stop(FinalCause(fault.message) if fault.is_final else fault.message)
        else:
            replica.failing.add(pending.affinity.priority)
            pending.failures += 1
            if pending.failures == MAX_FAILURES:
                cause = f"the {self._name} failed {MAX_FAILURES} times: {fault.message}"
                pending.future.set_exception(RequestError(cause))
            else:
                pending.prepare_retry()
                self._loop.call_later(0.25 * 2**pending.failures, self._enqueue, pending)

    def _stop(self, cause: str) -> None:
        self.stopped = self.stopped or cause
        self._wake()

    async def _tick(self) -> None:
        last = self._loop.time()
        while not self.stopped:
            now = self._loop.time()
            gpus = self._fleet.placed * (self.spec.replicas.gpus or 0)
            for lease in self._leases:
                lease.stats.gpus = gpus / len(self._leases)
                lease.stats.gpu_seconds += lease.stats.gpus * (now - last)
            if any(replica.load >= 1 for replica in self._placement.open):
                self._placement.fill.served(now - last)
            self._placement.expire_residents(now - last)
            last = now
            running = sum(1 if each.isolating else each.load for each in self._fleet.replicas)
            held = any(pool.is_bottleneck for pool in self.downstream)
            self._fleet.resize(running + self._placement.backlog, held, bool(self._placement.open))
            if cause := self._fleet.why_hopeless():
                self._stop(cause)
            self._dispatch_soon()
            await asyncio.sleep(TICK_SECONDS)
