"""Runs one coroutine for each admitted problem, over the pools. It only schedules.

It does no tokenizing, grading or storage I/O. Problems come in and results go out through
`exchange`, so it holds no state that the driver cannot give a new one.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from rollout.config.run import RunConfig
from rollout.context.calls import Submitted
from rollout.core.grading import ReviewRequest
from rollout.core.outcome import Failure, Result, Solved, Stage, Task
from rollout.runs.solve import Solver
from rollout.runs.specs import specs_of
from rollout.serving import Request
from rollout.store.logs import ReplicaLog
from rollout.store.sizes import task_bytes
from rollout_actors.pool.pool import Pool
from rollout_actors.pool.pools import Leases, Pools
from rollout_actors.pool.stats import PoolStats

MAX_ACTIVE_PROBLEMS = 16_384
MAX_GRADING_BYTES = 32 << 20
"""Of the tasks that wait for the grader, whose queue takes a whole problem as one request."""
REPORT_SECONDS = 0.25

R = TypeVar("R")


@dataclass(frozen=True)
class SchedulerReport:
    """What has happened since the last one."""

    outcomes: list[Solved | Failure]
    entries: list[tuple[str, str, Result]]
    """For the journal: a problem's id, a request's key, and its result or a piece of it."""
    events: list[str]
    logs: list[ReplicaLog]
    waiting: int
    """Problems that were handed in and are not admitted yet."""
    pools: dict[str, PoolStats]
    tokens: int
    """Generated since `begin`."""
    stopped: str | None


class Scheduler:
    """Of one run at a time. Several schedulers may share their `pools`."""

    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._roles: dict[str, Pool] = {}
        self._leases: Leases = {}
        self._inbox: deque[Task] = deque()
        self._active: set[asyncio.Task[None]] = set()
        self._grading_bytes = 0
        self._outcomes: list[Solved | Failure] = []
        self._entries: list[tuple[str, str, Result]] = []
        self._may_admit = asyncio.Event()
        self._should_report = asyncio.Event()
        self._admission: asyncio.Task[None] | None = None

    async def begin(self, config: RunConfig, stage: Stage, tokens: int | None = None) -> None:
        """Start on a run that may generate `tokens`."""
        await self.end()
        solver = Solver(config, stage)
        specs = specs_of(config, stage)
        self._roles, self._leases = await self._pools.lease(specs, self._may_admit.set)
        self._admission = asyncio.create_task(self._admit(solver, tokens))

    async def exchange(self, tasks: Sequence[Task]) -> SchedulerReport:
        """Take more problems, and report: after a moment, or as soon as there is nothing to do."""
        self._inbox.extend(tasks)
        self._may_admit.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(REPORT_SECONDS):
                await self._should_report.wait()
        self._should_report.clear()
        pools = self._distinct()
        events = [event for pool in pools.values() for event in pool.events]
        logs = [log for pool in pools.values() for log in pool.logs]
        for pool in pools.values():
            pool.events, pool.logs = [], []
        outcomes, self._outcomes = self._outcomes, []
        entries, self._entries = self._entries, []
        stats = {role: pool.stats(self._leases[pool]) for role, pool in pools.items()}
        return SchedulerReport(
            outcomes,
            entries,
            events,
            logs,
            len(self._inbox),
            stats,
            self._tokens(),
            self._stopped(),
        )

    async def drain(self) -> None:
        """Let the budgeted models finish what they are running, and send them no more."""
        for pool, lease in self._leases.items():
            if pool.spec.is_budgeted:
                pool.pause(lease)

    async def end(self) -> None:
        """Abandon the run's unfinished problems, and let go of its pools."""
        tasks = [*self._active, *filter(None, [self._admission])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._inbox.clear()
        self._outcomes, self._entries = [], []
        self._roles = {}
        leases, self._leases = self._leases, {}
        await self._pools.release(leases)

    def _distinct(self) -> dict[str, Pool]:
        """Each pool once, under its first role."""
        first_role = {pool: role for role, pool in reversed(self._roles.items())}
        return {first_role[pool]: pool for pool in self._leases}

    def _tokens(self) -> int:
        leases = self._leases.items()
        return sum(pool.tokens(lease) for pool, lease in leases if pool.spec.is_budgeted)

    def _stopped(self) -> str | None:
        return next((pool.stopped for pool in self._leases if pool.stopped), None)

    async def _admit(self, solver: Solver, tokens: int | None) -> None:
        """Admit a problem whenever every pool could use more work, so every queue is bounded.

        None is admitted until each pool has had a replica ready: if one model cannot load, the
        others have then neither grown nor done work that would be lost.
        """
        leases = self._leases.items()
        while True:
            await self._may_admit.wait()
            self._may_admit.clear()
            if self._stopped():
                self._should_report.set()
            if self._stopped() or (tokens is not None and self._tokens() >= tokens):
                continue
            while self._inbox and len(self._active) < MAX_ACTIVE_PROBLEMS:
                if self._grading_bytes > MAX_GRADING_BYTES:
                    break
                if any(pool.loading or lease.paused or not pool.has_room for pool, lease in leases):
                    break
                self._start(solver, self._inbox.popleft())
                await asyncio.sleep(0)  # Lets the problem queue its first requests.

    def _start(self, solver: Solver, task: Task) -> None:
        def journal(key: str, result: Result) -> None:
            self._entries.append((task.problem.id, key, result))

        affinity = self._pools.new_affinity(journal)
        size = task_bytes(task)

        def forget() -> None:
            for pool in self._leases:
                pool.forget(affinity)

        def submit(role: str, request: Request[R]) -> Submitted[R]:
            pool = self._roles[role]
            submitted = pool.submit(self._leases[pool], affinity, request)
            if pool.spec.kind == "grader":
                forget()
            if isinstance(request, ReviewRequest):
                self._grading_bytes += size
                submitted.future.add_done_callback(lambda _: self._reviewed(size))
            return submitted

        async def solve() -> None:
            outcome = await solver.solve(task, submit, journal)
            self._outcomes.append(outcome)

        solving = asyncio.create_task(solve())
        self._active.add(solving)
        solving.add_done_callback(lambda _: forget())
        solving.add_done_callback(self._finished)

    def _reviewed(self, size: int) -> None:
        self._grading_bytes -= size
        self._may_admit.set()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._active.discard(task)
        self._may_admit.set()
        if not self._active and not self._inbox:
            self._should_report.set()
