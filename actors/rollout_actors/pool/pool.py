"""A queue of requests over a changing set of replicas.

Every request ends as exactly one result or one error, whatever happens to the replicas. A
replica's death charges no request an attempt.
"""

import asyncio
import heapq
import itertools
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from rollout.base.errors import CannotLoad, EngineDied, RequestError, RolloutError
from rollout.core.generation import Completion
from rollout.core.serving import Capacity
from rollout.runs.specs import Spec
from rollout.store.logs import ReplicaLog
from rollout_actors.notices import Repeats
from rollout_actors.pool.backoff import Starts
from rollout_actors.pool.lease import Lease
from rollout_actors.pool.poison import Suspects, is_guilty, is_suspect, mark_present
from rollout_actors.pool.replica_state import Client, Fill, Job, Member
from rollout_actors.pool.routing import Footprints, route
from rollout_actors.pool.scaling import Scaling
from rollout_actors.pool.stats import PoolStats
from rollout_actors.protocol import Collected, Fault, Handle, ReplicaLost

MAX_FAILURES = 3
MAX_FAILING_PROBLEMS = 8
MAX_FRUITLESS_DEATHS = 8
TICK_SECONDS = 0.5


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
        self._name, self._launch = name, launch
        self._leases: dict[Lease, Callable[[], None]] = {}
        self._config = config = spec.replicas
        self._most = config.most_replicas
        self._scaling = Scaling(config.min_replicas, self._most, config.idle_seconds)
        self._footprints = Footprints()
        self._capacity = Capacity(config.max_requests or 256)
        self._typical_tokens = 0.0
        self._parameters: int | None = None
        self._context: int | None = None
        self._repeats = Repeats()
        self._tickets = itertools.count()
        self._queue: list[tuple[int, int, Job]] = []
        self._retries: list[tuple[int, int, Job]] = []
        self._suspects = Suspects()
        self._starts = Starts(config.start_seconds)
        self._fill = Fill()
        self._members: dict[Member, asyncio.Task[None]] = {}
        self._open: list[Member] = []
        self._stopping: set[asyncio.Task[None]] = set()
        self._dispatch_due = self._has_served = False
        self._fruitless_deaths = 0
        self._loop = asyncio.get_running_loop()
        self._placed_at = self._loop.time()
        self._ticker = asyncio.create_task(self._tick())

    def lease(self, wake: Callable[[], None]) -> Lease:
        """`wake` is called whenever the pool may have room again, or has stopped."""
        self._leases[lease := Lease()] = wake
        return lease

    def pause(self, lease: Lease) -> None:
        """Let the lease's running requests finish, and start no more of them."""
        lease.paused = True
        for queue in (self._queue, self._retries):
            queue[:] = sorted(entry for entry in queue if entry[2].lease is not lease)
        self._suspects = Suspects(job for job in self._suspects if job.lease is not lease)

    def release(self, lease: Lease) -> None:
        self.pause(lease)
        for member in self._members:
            member.unfinished_tokens -= member.unfinished_part(lease, len(self._leases))
            member.drop_cancelled()
        del self._leases[lease]

    def submit(self, lease: Lease, client: Client, request: Any) -> asyncio.Future[Any]:
        job = Job(next(self._tickets), request, self._loop.create_future(), client, lease)
        self._enqueue(job)
        return job.future

    @property
    def has_room(self) -> bool:
        """The queue holds a replica's worth to spare, and more to show that the pool could grow."""
        spare = 1 + self._most - len(self._open)
        return self._waiting < spare * self._slots

    @property
    def loading(self) -> bool:
        return not self._starts.was_ready

    @property
    def is_bottleneck(self) -> bool:
        return len(self._open) >= self._most and not self.has_room

    @property
    def is_idle(self) -> bool:
        return not self._leases

    def tokens(self, lease: Lease) -> int:
        """Generated or scored for it, unfinished and cancelled requests included."""
        parts = (member.unfinished_part(lease, len(self._leases)) for member in self._members)
        return round(lease.tokens + sum(parts))

    def stats(self, lease: Lease) -> PoolStats:
        ready = [member for member in self._members if member.capacity]
        return replace(
            lease.stats,
            ready=len(ready),
            starting=len(self._members) - len(ready),
            queued=self._waiting,
            running=sum(job.lease is lease for member in ready for job in member.jobs.values()),
            tokens=self.tokens(lease),
            served=[lease.served[member] for member in dict.fromkeys([*lease.served, *ready])],
            parameters=self._parameters,
            context=self._context,
            loading=self.loading,
        )

    async def close(self) -> None:
        self._ticker.cancel()
        for member in list(self._members):
            self._remove(member, gently=True)
        await asyncio.gather(*self._stopping)

    @property
    def _waiting(self) -> int:
        return len(self._queue) + len(self._retries) + len(self._suspects)

    @property
    def _slots(self) -> float:
        """How many requests of the usual size fill a replica."""
        requests: float = self._capacity.requests
        if self._capacity.tokens and self._typical_tokens:
            requests = max(1, min(requests, self._capacity.tokens / self._typical_tokens))
        return max(1, requests * self._fill.batches)

    def _enqueue(self, job: Job) -> None:
        if job.lease.paused:
            return
        if is_suspect(job):
            self._suspects.appendleft(job)
        else:
            queue = self._retries if job.failures or job.deaths >= 1 else self._queue
            heapq.heappush(queue, (job.client.priority, job.ticket, job))
        self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if not self._dispatch_due:
            self._dispatch_due = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        ready = [member for member in self._members if member.capacity and not member.draining]
        self._suspects.isolate(ready)
        self._open = [member for member in ready if not member.isolating]
        if self._retries:  # A broken replica is always the idlest, and must not get them again.
            sound = [member for member in self._open if member.proven and not member.failing]
            self._send(self._retries, sound or self._open)
        self._send(self._queue, self._open)
        self._wake()

    def _wake(self) -> None:
        for wake in self._leases.values():
            wake()

    def _send(self, queue: list[tuple[int, int, Job]], members: list[Member]) -> None:
        while queue:
            job = queue[0][2]
            if not job.future.done():
                home = job.client.homes.get(self)
                member = route(home if home in members else None, members)
                if member is None:
                    break
                if self._capacity.tokens:
                    job.tokens = self._footprints.of(job.request)
                    self._typical_tokens += (job.tokens - self._typical_tokens) / 8
                job.client.homes[self] = member
                member.give(job)
            heapq.heappop(queue)

    def _deliver(self, member: Member, collected: Collected) -> None:
        member.unfinished_tokens += collected.tokens - member.tokens
        member.tokens = collected.tokens
        for notice in collected.notices:
            if self._repeats.is_new(notice, self._loop.time()):
                self.events.append(f"{self._name}: {notice}")
        lost = None
        for ticket, result in collected.results:
            if type(result) is Fault and result.error is EngineDied:
                lost = ReplicaLost(result.message, fault=result)
            elif (job := member.take(ticket)) and not job.future.done():
                job.lease.served[member] += 1
                if type(result) is not Fault:
                    self._succeed(member, job, result)
                    continue
                self._fail(member, job, result)
                if len(member.failing) >= MAX_FAILING_PROBLEMS:
                    lost = ReplicaLost(f"it fails every request: {result.message}", blameless=True)
        if lost:
            raise lost
        self._dispatch_soon()

    def _succeed(self, member: Member, job: Job, result: Any) -> None:
        self._has_served, self._fruitless_deaths, member.proven = True, 0, True
        member.failing.clear()
        tokens = job.lease.stats.count(result, self._loop.time() - job.sent)
        job.lease.tokens += tokens
        member.unfinished_tokens -= tokens
        if self._capacity.tokens and type(result) is Completion:
            self._footprints.observe(job.request, result.generated_tokens)
        job.future.set_result(result)

    def _fail(self, member: Member, job: Job, fault: Fault) -> None:
        if issubclass(fault.error, RequestError):
            job.future.set_exception(fault.error(fault.message))
        elif issubclass(fault.error, RolloutError):
            self._stop(fault.message)
        else:
            member.failing.add(job.client.priority)
            job.failures += 1
            if job.failures == MAX_FAILURES:
                cause = f"the {self._name} failed {MAX_FAILURES} times: {fault.message}"
                job.future.set_exception(RequestError(cause))
            else:
                job.lease.stats.retries += 1
                self._loop.call_later(0.25 * 2**job.failures, self._enqueue, job)

    async def _live(self, member: Member) -> None:
        launched = self._loop.time()
        try:
            self._capacity, self._parameters = await member.start()
            if context := self._capacity.context:
                self._context = min(context, self._context or context)
            self._starts.ready()
            self._dispatch_soon()
            await member.serve(self._deliver)
        except Exception as error:
            lost = error if isinstance(error, ReplicaLost) else ReplicaLost(str(error))
            cause = lost.explain(self._name)
            if member.capacity:
                self._died(member, cause, lost.blameless)
                self._in_background(self._keep_log(member, cause))
            else:
                await self._keep_log(member, cause)  # Before the failure can stop the run.
                self._did_not_start(lost, launched)
            self._remove(member, gently=False)

    async def _keep_log(self, member: Member, cause: str) -> None:
        if text := await member.handle.log_end():
            self.logs.append(ReplicaLog(self._name, cause, text))

    def _did_not_start(self, lost: ReplicaLost, launched: float) -> None:
        cause = lost.explain(self._name)
        if not lost.blameless:
            final = lost.fault is not None and lost.fault.error is CannotLoad
            self._starts.failed(self._loop.time(), launched, cause, final)
        if not (self.loading and self._starts.hopeless):  # Else the run's last words give it.
            self.events.append(f"a {self._name} replica did not start: {cause}")

    def _died(self, member: Member, cause: str, blameless: bool) -> None:
        for lease in self._leases:
            lease.stats.deaths += 1
        self.events.append(f"lost a {self._name} replica: {cause}")
        if not blameless:
            self._fruitless_deaths += 1
        if self._fruitless_deaths >= MAX_FRUITLESS_DEATHS + self._most:
            self._stop(f"every {self._name} replica dies before it gives a result: {cause}")
        member.drop_cancelled()
        mark_present(member, blameless)
        jobs = list(member.jobs.values())
        if member.load > 0.5 and not (blameless or member.isolating) and any(map(is_suspect, jobs)):
            # Either one of them is to blame, or a full batch is more than the engine can bear.
            self._fill.lower()
            self.events.append(f"sending {self._name} replicas smaller batches")
        for job in reversed(jobs):
            if is_guilty(job):
                self._fill.restore()
                if self._has_served:
                    self._fruitless_deaths = 0
                killer = f"this request kills every {self._name} replica that runs it: {cause}"
                job.future.set_exception(RequestError(killer))
            else:
                job.lease.stats.retries += 1
                self._enqueue(job)

    def _stop(self, cause: str) -> None:
        self.stopped = self.stopped or cause
        self._wake()

    def _remove(self, member: Member, gently: bool) -> None:
        self._members.pop(member).cancel()
        for lease in self._leases:
            lease.tokens += member.unfinished_part(lease, len(self._leases))
        self._in_background(member.handle.stop(gently and bool(member.capacity)))
        self._dispatch_soon()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)

    async def _tick(self) -> None:
        last = self._loop.time()
        while not self.stopped:
            now = self._loop.time()
            placed = sum(member.placed for member in self._members)
            for lease in self._leases:
                lease.stats.gpus = placed * (self._config.gpus or 0) / len(self._leases)
                lease.stats.gpu_seconds += lease.stats.gpus * (now - last)
            last = now
            for member in self._members:
                member.drop_cancelled()
            held = any(pool.is_bottleneck for pool in self.downstream)
            self._resize(self._scaling.update(now, self._backlog(), held), now)
            if placed or not self._members:
                self._placed_at = now
            if self._starts.hopeless and not placed:
                self._stop(f"the {self._name} cannot start: {self._starts.hopeless}")
            elif self.loading and now - self._placed_at > self._config.start_seconds:
                self._stop(
                    f"the cluster found no room for a {self._name} replica ({self._config.gpus:g} "
                    f"GPUs) in {self._config.start_seconds:g} s; see `ray status`"
                )
            self._dispatch_soon()
            await asyncio.sleep(TICK_SECONDS)

    def _backlog(self) -> float:
        """In full replicas. No run begins until each pool has had one, so loading counts as one."""
        waiting = (len(self._queue) + len(self._retries)) / self._slots + self._suspects.backlog
        running = sum(1 if member.isolating else member.load for member in self._members)
        return max(running + waiting, self.loading)

    def _resize(self, target: int, now: float) -> None:
        """Pending actors make Ray add nodes. Surplus replicas finish their work and go."""
        useful = sorted(  # An idle replica goes before a busy one, which would hold its GPUs too.
            self._members, key=lambda m: (not m.capacity, not m.placed, not m.jobs, m.draining)
        )
        for rank, member in enumerate(useful):
            member.draining = rank >= target
            if member.draining and not member.jobs:
                self._remove(member, gently=True)
        if self._starts.may_launch(now) and (self._open or not self._starts.hopeless):
            while len(self._members) < target:
                member = Member(self._launch(self.spec), self._config, self._fill)
                self._members[member] = asyncio.create_task(self._live(member))
