"""A queue of requests over a changing set of replicas.

Every request ends as exactly one result or one error, whatever happens to the replicas, or is
withdrawn and gives its cost. A replica's death charges no request an attempt.
"""

import asyncio
import itertools
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from rollout.context.calls import Submitted
from rollout.core.generation import GenerateRequest
from rollout.errors import CannotLoad, EngineDied, FinalCause, RequestError, RolloutError, reworded
from rollout.runs.specs import Spec
from rollout.serving import Capacity, Request, Usage
from rollout.store.logs import ReplicaLog
from rollout_actors.notices import Repeats
from rollout_actors.pool.backoff import StartBackoff
from rollout_actors.pool.lease import Lease
from rollout_actors.pool.poison import is_guilty, is_suspect, mark_present
from rollout_actors.pool.replica_state import Affinity, Fill, PendingRequest, ReplicaState
from rollout_actors.pool.routing import Footprints, route
from rollout_actors.pool.scaling import PoolScaling
from rollout_actors.pool.stats import PoolStats, usage_of
from rollout_actors.pool.waiting import Waiting
from rollout_actors.protocol import Collected, Fault, Handle, ReplicaLost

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
        self._name = name
        self._launch = launch
        self._leases: dict[Lease, Callable[[], None]] = {}
        self._config = config = spec.replicas
        self._most = config.most_replicas
        self._scaling = PoolScaling(config.min_replicas, self._most, config.idle_seconds)
        self._footprints = Footprints()
        self._capacity = Capacity(config.max_requests or 256)
        self._typical_tokens = 0.0
        self._parameters: int | None = None
        self._context: int | None = None
        self._repeats = Repeats()
        self._tickets = itertools.count()
        self._waiting = Waiting()
        self._backoff = StartBackoff(config.start_seconds)
        self._fill = Fill()
        self._replicas: dict[ReplicaState, asyncio.Task[None]] = {}
        self._open: list[ReplicaState] = []
        self._stopping: set[asyncio.Task[None]] = set()
        self._dispatch_due = False
        self._has_served = False
        self._fruitless_deaths = 0
        self._loop = asyncio.get_running_loop()
        self._placed_at = self._loop.time()
        self._ticker = asyncio.create_task(self._tick())

    def lease(self, wake: Callable[[], None]) -> Lease:
        """`wake` is called whenever the pool may have room again, or has stopped."""
        lease = Lease()
        self._leases[lease] = wake
        return lease

    def pause(self, lease: Lease) -> None:
        """Let the lease's running requests finish, and start no more of them."""
        lease.paused = True
        self._waiting.drop(lease)

    def release(self, lease: Lease) -> None:
        self.pause(lease)
        for replica in self._replicas:
            replica.release(lease, len(self._leases))
        lease.released = True
        del self._leases[lease]

    def submit(self, lease: Lease, affinity: Affinity, request: Request[R]) -> Submitted[R]:
        pending = PendingRequest(
            next(self._tickets), request, self._loop.create_future(), affinity, lease
        )
        self._enqueue(pending)
        return pending

    @property
    def has_room(self) -> bool:
        """The queue holds a replica's worth to spare, and more to show that the pool could grow."""
        spare = 1 + self._most - len(self._open)
        return len(self._waiting) < spare * self._slots

    @property
    def loading(self) -> bool:
        return not self._backoff.was_ready

    @property
    def is_bottleneck(self) -> bool:
        return len(self._open) >= self._most and not self.has_room

    @property
    def is_idle(self) -> bool:
        return not self._leases

    def tokens(self, lease: Lease) -> int:
        """Generated or scored for it, unfinished and cancelled requests included."""
        parts = (replica.unfinished_part(lease, len(self._leases)) for replica in self._replicas)
        return round(lease.tokens + sum(parts))

    def stats(self, lease: Lease) -> PoolStats:
        ready = [replica for replica in self._replicas if replica.capacity]
        return replace(
            lease.stats,
            ready=len(ready),
            starting=len(self._replicas) - len(ready),
            queued=len(self._waiting),
            running=sum(
                pending.lease is lease for replica in ready for pending in replica.requests.values()
            ),
            tokens=self.tokens(lease),
            served=[lease.served[replica] for replica in dict.fromkeys([*lease.served, *ready])],
            parameters=self._parameters,
            context=self._context,
            loading=self.loading,
        )

    async def close(self) -> None:
        self._ticker.cancel()
        for replica in list(self._replicas):
            self._remove(replica, gently=True)
        await asyncio.gather(*self._stopping)

    @property
    def _slots(self) -> float:
        """How many requests of the usual size fill a replica."""
        requests: float = self._capacity.requests
        if self._capacity.tokens and self._typical_tokens:
            requests = max(1, min(requests, self._capacity.tokens / self._typical_tokens))
        return max(1, requests * self._fill.batches)

    def _enqueue(self, pending: PendingRequest) -> None:
        if not pending.lease.paused:
            self._waiting.add(pending)
            self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if not self._dispatch_due:
            self._dispatch_due = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        ready = [replica for replica in self._replicas if replica.capacity and not replica.draining]
        self._waiting.suspects.isolate(ready)
        self._open = [replica for replica in ready if not replica.isolating]
        if self._waiting.retries:
            # A broken replica is always the idlest, and must not get them again.
            sound = [replica for replica in self._open if replica.healthy and not replica.failing]
            self._waiting.retries.drain(partial(self._place, sound or self._open))
        self._waiting.fresh.drain(partial(self._place, self._open))
        self._wake()

    def _wake(self) -> None:
        for wake in self._leases.values():
            wake()

    def _place(self, replicas: list[ReplicaState], pending: PendingRequest) -> bool:
        """Give the request to one of `replicas`, unless all are full."""
        preferred = pending.affinity.replicas.get(self)
        replica = route(preferred if preferred in replicas else None, replicas)
        if replica is None:
            return False
        if self._capacity.tokens:
            pending.tokens = self._footprints.of(pending.request)
            self._typical_tokens += (pending.tokens - self._typical_tokens) / 8
        pending.affinity.replicas[self] = replica
        replica.give(pending)
        return True

    def _deliver(self, replica: ReplicaState, collected: Collected) -> None:
        replica.unfinished_tokens += collected.tokens - replica.tokens
        replica.tokens = collected.tokens
        for notice in collected.notices:
            if self._repeats.is_new(notice, self._loop.time()):
                self.events.append(f"{self._name}: {notice}")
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
        self._dispatch_soon()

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
        tokens = pending.lease.stats.count(result, self._loop.time() - pending.sent)
        replica.charge(pending.lease, tokens)
        if self._capacity.tokens and isinstance(pending.request, GenerateRequest):
            self._footprints.observe(pending.request, result.generated_tokens)
        pending.future.set_result(result)

    def _charge_cancelled(
        self, replica: ReplicaState, pending: PendingRequest, usage: Usage
    ) -> None:
        if self.spec.kind == "generator":
            replica.charge(pending.lease, usage.generated_tokens or 0)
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
                pending.lease.stats.retries += 1
                self._loop.call_later(0.25 * 2**pending.failures, self._enqueue, pending)

    async def _live(self, replica: ReplicaState) -> None:
        launched = self._loop.time()
        try:
            self._capacity, self._parameters = await replica.start()
            if context := self._capacity.context:
                self._context = min(context, self._context or context)
            self._backoff.ready()
            self._dispatch_soon()
            await replica.serve(self._deliver)
        except Exception as error:
            lost = error if isinstance(error, ReplicaLost) else ReplicaLost(str(error))
            cause = lost.explain(self._name)
            if replica.capacity:
                self._died(replica, cause, lost.blameless)
                self._in_background(self._keep_log(replica, cause))
            else:
                await self._keep_log(replica, cause)  # Before the failure can stop the run.
                self._did_not_start(lost, launched)
            self._remove(replica, gently=False)

    async def _keep_log(self, replica: ReplicaState, cause: str) -> None:
        if text := await replica.handle.log_end():
            self.logs.append(ReplicaLog(self._name, cause, text))

    def _did_not_start(self, lost: ReplicaLost, launched: float) -> None:
        cause = lost.explain(self._name)
        if not lost.blameless:
            final = lost.fault is not None and lost.fault.error is CannotLoad
            self._backoff.failed(self._loop.time(), launched, cause, final)
        if not (self.loading and self._backoff.hopeless):  # Else the run's last words give it.
            self.events.append(f"a {self._name} replica did not start: {cause}")

    def _died(self, replica: ReplicaState, cause: str, blameless: bool) -> None:
        for lease in self._leases:
            lease.stats.deaths += 1
        self.events.append(f"lost a {self._name} replica: {cause}")
        if not blameless:
            self._fruitless_deaths += 1
        if self._fruitless_deaths >= MAX_FRUITLESS_DEATHS + self._most:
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
            self._fill.lower()
            self.events.append(f"sending {self._name} replicas smaller batches")
        for pending in reversed(requests):
            pending.replica = None
            if is_guilty(pending):
                self._fill.restore()
                if self._has_served:
                    self._fruitless_deaths = 0
                killer = f"this request kills every {self._name} replica that runs it: {cause}"
                pending.future.set_exception(RequestError(killer))
            else:
                pending.lease.stats.retries += 1
                self._enqueue(pending)

    def _stop(self, cause: str) -> None:
        self.stopped = self.stopped or cause
        self._wake()

    def _remove(self, replica: ReplicaState, gently: bool) -> None:
        self._replicas.pop(replica).cancel()
        for lease in self._leases:
            lease.tokens += replica.unfinished_part(lease, len(self._leases))
        self._in_background(replica.handle.stop(gently and bool(replica.capacity)))
        self._dispatch_soon()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)

    async def _tick(self) -> None:
        last = self._loop.time()
        while not self.stopped:
            now = self._loop.time()
            placed = sum(replica.placed for replica in self._replicas)
            for lease in self._leases:
                lease.stats.gpus = placed * (self._config.gpus or 0) / len(self._leases)
                lease.stats.gpu_seconds += lease.stats.gpus * (now - last)
            last = now
            held = any(pool.is_bottleneck for pool in self.downstream)
            self._resize(self._scaling.update(now, self._backlog(), held), now)
            if placed or not self._replicas:
                self._placed_at = now
            if (cause := self._backoff.hopeless) and not placed:
                self._stop(reworded(cause, f"the {self._name} cannot start: {cause}"))
            elif self.loading and now - self._placed_at > self._config.start_seconds:
                self._stop(
                    f"the cluster found no room for a {self._name} replica ({self._config.gpus:g} "
                    f"GPUs) in {self._config.start_seconds:g} s; see `ray status`"
                )
            self._dispatch_soon()
            await asyncio.sleep(TICK_SECONDS)

    def _backlog(self) -> float:
        """In full replicas. No run begins until each pool has had one, so loading counts as one."""
        running = sum(1 if replica.isolating else replica.load for replica in self._replicas)
        backlog = running + self._waiting.backlog(self._slots)
        return max(backlog, 1) if self.loading else backlog

    def _resize(self, target: int, now: float) -> None:
        """Pending actors make Ray add nodes. Surplus replicas finish their work and go."""
        useful = sorted(  # An idle replica goes before a busy one, which would hold its GPUs too.
            self._replicas, key=lambda r: (not r.capacity, not r.placed, not r.requests, r.draining)
        )
        for rank, replica in enumerate(useful):
            replica.draining = rank >= target
            if replica.draining and not replica.requests:
                self._remove(replica, gently=True)
        if self._backoff.may_launch(now) and (self._open or not self._backoff.hopeless):
            while len(self._replicas) < target:
                replica = ReplicaState(self._launch(self.spec), self._config, self._fill)
                self._replicas[replica] = asyncio.create_task(self._live(replica))
