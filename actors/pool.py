"""A queue of requests over a changing set of replicas.

Every request ends as exactly one result or one error, whatever happens to the replicas. A
replica's death charges no request an attempt. A request that was present at two deaths runs alone,
and fails only if it then keeps killing its replica.
"""

import asyncio
import heapq
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from actors.member import QUEUE_FACTOR, CannotStart, Client, Job, Member
from actors.protocol import Collected, Fault, Handle, ReplicaLost
from actors.routing import Footprints, route
from actors.scaling import Scaling
from actors.specs import Spec
from rollout.engines.contract import Completion
from rollout.errors import EngineDied, RequestError, RolloutError
from rollout.serving import Capacity
from rollout.verifiers.contract import Scores

MAX_FAILURES = 3
DEATHS_BEFORE_ISOLATION = 2
MAX_DEATHS_ALONE = 2
LOST_NODE_WEIGHT = 1 / 16
"""Hardly a request's fault; but one that takes whole nodes down must not go on for ever."""
MAX_FAILED_FIRST_STARTS = 2
MAX_FAILED_STARTS = 8
MAX_DEATHS_WITHOUT_RESULT = 8
TICK_SECONDS = 0.5


@dataclass
class PoolStats:
    """Counts are since the run began."""

    ready: int = 0
    starting: int = 0
    queued: int = 0
    running: int = 0
    tokens: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    retries: int = 0
    deaths: int = 0
    gpu_seconds: float = 0.0
    served: list[int] = field(default_factory=list)
    parameters: int | None = None
    loading: bool = False
    """It is known to need a replica, and has never had one ready."""

    @property
    def cache_hits(self) -> float:
        return self.cached_tokens / self.prompt_tokens if self.prompt_tokens else 0.0


class Pool:
    def __init__(
        self, name: str, spec: Spec, launch: Callable[[Spec], Handle], wake: Callable[[], None]
    ) -> None:
        """`wake` is called whenever the pool may have room again, or has stopped."""
        self.spec = spec
        self.stopped: str | None = None
        """Why the pool can serve nothing more."""
        self.events: list[str] = []
        self.downstream: list[Pool] = []
        """The pools that take this one's results."""
        self._name, self._launch, self._wake = name, launch, wake
        self._config = config = spec.replicas
        self._most = config.max_replicas or max(config.min_replicas, 1)
        self._scaling = Scaling(config.min_replicas, self._most, config.idle_seconds)
        self._footprints = Footprints()
        self._capacity = Capacity(config.max_requests or 256)
        self._typical_tokens = 0.0
        self._stats = PoolStats()
        self._parameters: int | None = None
        self._tickets = itertools.count()
        self._queue: list[tuple[int, int, Job]] = []
        self._suspects: deque[Job] = deque()
        self._members: dict[Member, asyncio.Task[None]] = {}
        self._open: list[Member] = []
        self._stopping: set[asyncio.Task[None]] = set()
        self._dispatch_due = self._was_ready = self._has_served = False
        self._failed_starts = 0
        self._loop = asyncio.get_running_loop()
        self._no_start_before = self._placed_at = self._loop.time()
        self._ticker = asyncio.create_task(self._tick())

    def submit(self, client: Client, request: Any) -> asyncio.Future[Any]:
        job = Job(next(self._tickets), request, self._loop.create_future(), client)
        self._enqueue(job)
        return job.future

    @property
    def has_room(self) -> bool:
        """The queue holds a replica's worth to spare, and more to show that the pool could grow."""
        spare = 1 + self._most - len(self._open)
        return len(self._queue) + len(self._suspects) < spare * self._slots

    @property
    def is_bottleneck(self) -> bool:
        return len(self._open) >= self._most and not self.has_room

    @property
    def tokens(self) -> int:
        return self._stats.tokens

    def stats(self) -> PoolStats:
        ready = [member for member in self._members if member.capacity]
        return replace(
            self._stats,
            ready=len(ready),
            starting=len(self._members) - len(ready),
            queued=len(self._queue) + len(self._suspects),
            running=sum(len(member.jobs) for member in ready),
            served=self._stats.served + [member.served for member in ready],
            parameters=self._parameters,
            loading=self._scaling.target > 0 and not self._was_ready,
        )

    def reset_stats(self) -> None:
        self._stats = PoolStats()
        for member in self._members:
            member.served = 0

    async def close(self) -> None:
        self._ticker.cancel()
        for member in list(self._members):
            self._remove(member, gently=True)
        await asyncio.gather(*self._stopping)

    @property
    def _slots(self) -> float:
        """How many requests of the usual size fill a replica."""
        requests: float = self._capacity.requests
        if self._capacity.tokens and self._typical_tokens:
            requests = max(1, min(requests, self._capacity.tokens / self._typical_tokens))
        return requests * QUEUE_FACTOR

    def _enqueue(self, job: Job) -> None:
        if job.deaths >= DEATHS_BEFORE_ISOLATION:
            self._suspects.insert(0 if job.deaths_alone else len(self._suspects), job)
        else:
            heapq.heappush(self._queue, (job.client.priority, job.ticket, job))
        self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if not self._dispatch_due:
            self._dispatch_due = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        self._isolate()
        self._open = [m for m in self._members if m.capacity and not (m.draining or m.isolating)]
        while self._queue:
            job = self._queue[0][2]
            if not job.future.done():
                home = job.client.homes.get(self)
                member = route(home if home in self._open else None, self._open)
                if member is None:
                    break
                if self._capacity.tokens:
                    job.tokens = self._footprints.of(job.request)
                    self._typical_tokens += (job.tokens - self._typical_tokens) / 8
                job.client.homes[self] = member
                member.give(job)
            heapq.heappop(self._queue)
        self._wake()

    def _isolate(self) -> None:
        """Give each empty replica one suspect, and have one replica empty itself if none will."""
        ready = [member for member in self._members if member.capacity and not member.draining]
        for member in ready:
            while self._suspects and self._suspects[0].future.done():
                self._suspects.popleft()
            if not member.jobs:
                member.isolating = bool(self._suspects)
                if self._suspects:
                    member.give(self._suspects.popleft())
        if self._suspects and ready and not any(member.isolating for member in ready):
            min(ready, key=lambda member: member.load).isolating = True

    def _deliver(self, member: Member, collected: Collected) -> None:
        self._stats.tokens += collected.tokens - member.tokens
        member.tokens = collected.tokens
        died = None
        for ticket, result in collected.results:
            if type(result) is Fault and result.error is EngineDied:
                died = result.message
            elif (job := member.take(ticket)) and not job.future.done():
                member.served += 1
                self._settle(job, result)
        if died:
            raise ReplicaLost(died)
        self._dispatch_soon()

    def _settle(self, job: Job, result: Any) -> None:
        if type(result) is not Fault:
            self._has_served = True
            if type(result) is Completion:
                self._stats.prompt_tokens += result.prompt_tokens
                self._stats.cached_tokens += result.cached_tokens or 0
                if self._capacity.tokens:
                    self._footprints.observe(job.request, result.generated_tokens)
            elif type(result) is Scores:
                self._stats.prompt_tokens += result.tokens + result.cached_tokens
                self._stats.cached_tokens += result.cached_tokens
            job.future.set_result(result)
        elif issubclass(result.error, RequestError):
            job.future.set_exception(result.error(result.message))
        elif issubclass(result.error, RolloutError):
            self._stop(result.message)
        elif job.failures + 1 == MAX_FAILURES:
            cause = f"the {self._name} failed {MAX_FAILURES} times: {result.message}"
            job.future.set_exception(RequestError(cause))
        else:
            job.failures += 1
            self._stats.retries += 1
            self._loop.call_later(0.25 * 2**job.failures, self._enqueue, job)

    async def _live(self, member: Member) -> None:
        try:
            ready = await member.start()
            self._capacity, self._parameters = ready
            self._was_ready, self._failed_starts = True, 0
            self._dispatch_soon()
            await member.serve(self._deliver)
        except Exception as error:
            if member.capacity:
                self._died(member, error)
            else:
                self._did_not_start(error)
            self._remove(member, gently=False)

    def _died(self, member: Member, error: Exception) -> None:
        self._stats.deaths += 1
        self.events.append(f"lost a {self._name} replica: {error}")
        blamed = not (isinstance(error, ReplicaLost) and error.blameless)
        if blamed and not self._has_served and self._stats.deaths >= MAX_DEATHS_WITHOUT_RESULT:
            self._stop(f"every {self._name} replica dies before it gives a result: {error}")
        weight = 1 if blamed else LOST_NODE_WEIGHT
        alone = member.isolating and len(member.jobs) == 1
        for job in member.jobs.values():
            job.deaths_alone += weight * (alone and job.deaths >= DEATHS_BEFORE_ISOLATION)
            job.deaths += weight
            if job.future.done():
                continue
            if job.deaths_alone >= MAX_DEATHS_ALONE:
                cause = f"this request kills every {self._name} replica that runs it: {error}"
                job.future.set_exception(RequestError(cause))
            else:
                self._stats.retries += 1
                self._enqueue(job)

    def _did_not_start(self, error: Exception) -> None:
        self.events.append(f"a {self._name} replica did not start: {error}")
        if isinstance(error, ReplicaLost) and error.blameless:
            return
        self._failed_starts += 1
        self._no_start_before = self._loop.time() + min(2.0 ** (self._failed_starts - 1), 60)
        certain = isinstance(error, CannotStart) and error.error not in (Exception, EngineDied)
        first = 1 if certain else MAX_FAILED_FIRST_STARTS
        serving = any(member.capacity for member in self._members)
        if not serving and self._failed_starts >= (MAX_FAILED_STARTS if self._was_ready else first):
            self._stop(f"the {self._name} cannot start: {error}")

    def _stop(self, cause: str) -> None:
        self.stopped = self.stopped or cause
        self._wake()

    def _remove(self, member: Member, gently: bool) -> None:
        self._members.pop(member).cancel()
        if member.capacity:
            self._stats.served.append(member.served)
        stopping = asyncio.create_task(member.handle.stop(gently and bool(member.capacity)))
        self._stopping.add(stopping)
        stopping.add_done_callback(self._stopping.discard)
        self._dispatch_soon()

    async def _tick(self) -> None:
        last = self._loop.time()
        while not self.stopped:
            now = self._loop.time()
            placed = sum(member.placed for member in self._members)
            self._stats.gpu_seconds += placed * (self._config.gpus or 0) * (now - last)
            last = now
            for member in self._members:
                member.drop_cancelled()
            waiting = (len(self._queue) + len(self._suspects)) / self._slots
            backlog = waiting + sum(member.load for member in self._members)
            held = any(pool.is_bottleneck for pool in self.downstream)
            self._resize(self._scaling.update(now, backlog, held), now)
            if placed or not self._members:
                self._placed_at = now
            elif not self._was_ready and now - self._placed_at > self._config.start_seconds:
                self._stop(
                    f"the cluster found no room for a {self._name} replica ({self._config.gpus:g} "
                    f"GPUs) in {self._config.start_seconds:g} s; see `ray status`"
                )
            self._dispatch_soon()
            await asyncio.sleep(TICK_SECONDS)

    def _resize(self, target: int, now: float) -> None:
        """Pending actors make Ray add nodes. Surplus replicas finish their work and go."""
        useful = sorted(
            self._members, key=lambda m: (not m.capacity, not m.placed, not m.jobs, m.draining)
        )
        for rank, member in enumerate(useful):
            member.draining = rank >= target
            if member.draining and not member.jobs:
                self._remove(member, gently=True)
        while len(self._members) < target and now >= self._no_start_before:
            member = Member(self._launch(self.spec), self._config)
            self._members[member] = asyncio.create_task(self._live(member))
