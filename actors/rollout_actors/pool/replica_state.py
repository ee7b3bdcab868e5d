"""One replica as its pool sees it: start it, feed it, and notice when it dies or hangs."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rollout.config.model import ModelConfig
from rollout.context.calls import Journal
from rollout.core.generation import GenerateRequest
from rollout.core.pieces import Piece, continued
from rollout.serving import Capacity, Request, Usage
from rollout_actors.pool.lease import Lease
from rollout_actors.pool.load import Fill, Holdings
from rollout_actors.protocol import Collected, Fault, Handle, Mail, Ready, ReplicaLost

_LOADING_POLL_SECONDS = 2.0


@dataclass(eq=False)
class Affinity:
    """One problem's place in the queues, and the replica of each pool that has its prefixes."""

    priority: int
    """Older problems go first, so that few are half done."""
    replicas: dict[object, "ReplicaState"]
    journal: Journal | None = None


@dataclass(eq=False, slots=True)
class PendingRequest:
    ticket: int
    request: Request[Any]
    future: asyncio.Future[Any]
    affinity: Affinity
    lease: Lease
    prefix_tokens: float = 0.0
    output_tokens: float = 0.0
    """What it is expected to hold of a KV cache. The prefix includes the prompt."""
    is_long: bool = False
    """Its output will dwarf its prefix, so it matters little which replica has that."""
    sent: float = 0.0
    seconds: float = 0.0
    generated: int = 0
    """What its result took, once it has one."""
    failures: int = 0
    deaths: float = 0
    deaths_alone: float = 0
    company: int = 1
    """As a suspect, how many may run together."""
    replica: "ReplicaState | None" = None
    """The one that has it now."""
    key: str | None = None
    cohort: object = None
    kept_tokens: int = 0
    """Those that earlier tries generated."""
    pieces: list[Piece] | None = None
    """What it has written since, on its replica."""
    writing_seconds: float = 0.0
    """For how long it had run there when the last of them came."""
    _usage: asyncio.Future[Usage] | None = None

    @property
    def is_running(self) -> bool:
        return self.replica is not None

    def keep(self, piece: Piece, now: float) -> None:
        if self.pieces is None:
            self.pieces = []
        self.pieces.append(piece)
        self.writing_seconds = now - self.sent
        if self.key and self.affinity.journal:
            self.affinity.journal(self.key, piece)

    def prepare_retry(self) -> None:
        """The next replica goes on from what this one wrote."""
        self.lease.stats.retries += 1
        if self.pieces and isinstance(self.request, GenerateRequest):
            self.request = continued(self.request, self.pieces)
            self.kept_tokens = self.request.kept.tokens
            self.output_tokens = max(self.output_tokens, self.kept_tokens)
        self.pieces, self.writing_seconds = None, 0.0

    def withdraw(self) -> asyncio.Future[Usage]:
        """Cancel it. Gives what it had cost, once its replica has answered or is lost."""
        if self._usage is None:
            self.future.cancel()
            self._usage = self.future.get_loop().create_future()
            if self.replica:
                self.replica.cancel(self.ticket)
            else:
                self._usage.set_result(Usage())
        return self._usage

    def settle(self, usage: Usage) -> None:
        """Say what it had cost. Its reply may come before `withdraw` is called."""
        self._usage = self._usage or self.future.get_loop().create_future()
        self._usage.set_result(usage)

    def abandon(self, error: Exception) -> None:
        """End it with this error or, if it was cancelled, at a cost that is not known."""
        if self.future.cancelled():
            self.settle(Usage(generated_tokens=None))
        else:
            self.future.set_exception(error)


class ReplicaState:
    def __init__(self, handle: Handle, config: ModelConfig, fill: Fill) -> None:
        self.handle = handle
        self._config = config
        self._fill = fill
        self._clock = asyncio.get_running_loop().time
        self.capacity: Capacity | None = None
        """None until it is ready."""
        self.placed = False
        self.draining = False
        self.isolating = False
        """It takes no ordinary work, so that suspect requests can run apart."""
        self.healthy = False
        """It has given a result or a piece."""
        self.wrote_at = 0.0
        """When its last piece came."""
        self.failing: set[int] = set()
        """The problems whose requests it has failed since its last result."""
        self.requests: dict[int, PendingRequest] = {}
        self.holdings = Holdings()
        self.load = 0.0
        self.tokens = 0
        self.unfinished_tokens = 0.0
        """Those that no result has accounted for: of running and of cancelled requests."""
        self._written_off = 0.0
        """Those that were counted for leases that have ended, ahead of their requests' replies."""
        self._outbox: list[PendingRequest] = []
        self._cancelled: list[int] = []
        self._has_mail = asyncio.Event()

    def give(self, pending: PendingRequest) -> None:
        self.requests[pending.ticket] = pending
        pending.replica = self
        pending.sent = self._clock()
        self._outbox.append(pending)
        self._has_mail.set()
        self.holdings.add(pending.affinity, pending.prefix_tokens, pending.output_tokens)
        self._weigh()

    def take(self, ticket: int) -> PendingRequest | None:
        """`load` follows once the whole collection is delivered."""
        if pending := self.requests.pop(ticket, None):
            pending.replica = None
            self.holdings.remove(pending.affinity, pending.prefix_tokens, pending.output_tokens)
        return pending

    def unfinished_part(self, lease: Lease, among: int) -> float:
        """An engine counts only its total. A request's part grows with the time that it has run."""
        if among == 1:
            return self.unfinished_tokens
        now = self._clock()
        ages = [(now - pending.sent, pending.lease) for pending in self.requests.values()]
        total = sum(age for age, _ in ages)
        own = sum(age for age, owner in ages if owner is lease)
        return self.unfinished_tokens * (own / total if total else 1 / among)

    def cancel(self, ticket: int) -> None:
        """The request keeps its place until its reply comes."""
        self._cancelled.append(ticket)
        self._has_mail.set()

    def release(self, lease: Lease, among: int) -> None:
        """Cancel the lease's requests, and see that no other lease is charged for them."""
        part = self.unfinished_part(lease, among)
        self.unfinished_tokens -= part
        self._written_off += part
        for pending in self.requests.values():
            if pending.lease is lease:
                pending.withdraw()

    def charge(self, lease: Lease, tokens: int) -> None:
        """A reply accounts for these tokens."""
        lease.tokens += tokens
        counted = min(tokens, self._written_off) if lease.released else 0
        self._written_off -= counted
        self.unfinished_tokens -= tokens - counted

    def forget_cancelled(self) -> None:
        """For a replica that is gone. What they had cost is lost with it."""
        for pending in list(self.requests.values()):
            if pending.future.cancelled():
                self.take(pending.ticket)
                pending.settle(Usage())

    def forget_requests(self) -> None:
        """A run's counts outlive a replica, and must not keep its requests and their results."""
        self.requests, self.holdings, self._outbox = {}, Holdings(), []

    async def start(self) -> Ready:
        """Waits to be placed for as long as it takes. The deadline runs from the last headway."""
        mark = await self.handle.loading()
        self.placed = True
        starting = asyncio.ensure_future(self.handle.start())
        seconds = self._config.start_seconds
        try:
            async with asyncio.timeout(seconds) as deadline:
                while not (await asyncio.wait([starting], timeout=_LOADING_POLL_SECONDS))[0]:
                    mark, last = await self.handle.loading(), mark
                    if mark != last:
                        deadline.reschedule(self._clock() + seconds)
            ready = starting.result()
        except TimeoutError:
            ready = Fault(Exception, f"it made no headway for {seconds:g} s (start_seconds)")
        finally:
            starting.cancel()
        if isinstance(ready, Fault):
            raise ReplicaLost(ready.message, fault=ready)
        self.capacity = ready.capacity
        return ready

    async def serve(self, deliver: Callable[["ReplicaState", Collected], None]) -> None:
        """Runs until it raises `ReplicaLost`."""
        tasks = [asyncio.create_task(work) for work in (self._send(), self._receive(deliver))]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _send(self) -> None:
        while True:
            await self._has_mail.wait()
            self._has_mail.clear()
            await self.handle.submit(self._take_mail())

    def _take_mail(self) -> Mail:
        outbox, self._outbox = self._outbox, []
        cancelled, self._cancelled = self._cancelled, []
        requests = [(pending.ticket, pending.request) for pending in outbox]
        cohorts = defaultdict(list)
        for pending in outbox:
            if pending.cohort is not None:
                cohorts[pending.cohort].append(pending.ticket)
        return Mail(requests, cancelled, list(cohorts.values()), self.load >= 1)

    async def _receive(self, deliver: Callable[["ReplicaState", Collected], None]) -> None:
        seconds = self._config.stall_seconds
        progress = 0
        try:
            async with asyncio.timeout(seconds + 1) as deadline:
                while True:
                    idle = not self.requests
                    collected = await self.handle.collect()
                    if idle or collected.results or collected.progress != progress:
                        deadline.reschedule(self._clock() + seconds + 1)
                    progress = collected.progress
                    self.holdings.report(collected.occupancy)
                    deliver(self, collected)
                    self._weigh()
        except TimeoutError:
            raise ReplicaLost(f"it made no progress for {seconds:g} s (stall_seconds)") from None

    def _weigh(self) -> None:
        assert self.capacity is not None
        self.load = self.holdings.load(self.capacity, self._fill)
