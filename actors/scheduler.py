"""Runs one coroutine for each admitted problem, over the pools. It only schedules.

It does no tokenizing, grading or storage I/O. Problems come in and results go out through
`exchange`, so it holds no state that the driver cannot give a new one.
"""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from actors.member import Client
from actors.pool import Pool
from actors.protocol import Handle
from actors.specs import Spec, specs_of
from actors.stats import PoolStats
from rollout.calls import Result
from rollout.config.run import RunConfig
from rollout.errors import RunStopped
from rollout.solving import Failure, Solved, Solver, Stage, Task
from rollout.store.logs import ReplicaLog

MAX_ACTIVE_PROBLEMS = 16_384
REPORT_SECONDS = 0.25


@dataclass(frozen=True)
class Report:
    """What has happened since the last one."""

    outcomes: list[Solved | Failure]
    entries: list[tuple[str, str, Result]]
    """For the journal: a problem's id, a request's key, and its result."""
    events: list[str]
    logs: list[ReplicaLog]
    waiting: int
    """Problems that were handed in and are not admitted yet."""
    pools: dict[str, PoolStats]
    tokens: int
    """Generated since `begin`."""
    stopped: str | None


class Scheduler:
    def __init__(self, launch: Callable[[Spec], Handle]) -> None:
        self._launch = launch
        self._pools: dict[str, Pool] = {}
        self._inbox: deque[Task] = deque()
        self._active: set[asyncio.Task[None]] = set()
        self._outcomes: list[Solved | Failure] = []
        self._entries: list[tuple[str, str, Result]] = []
        self._priorities = itertools.count()
        self._may_admit, self._should_report = asyncio.Event(), asyncio.Event()
        self._admission: asyncio.Task[None] | None = None

    async def begin(self, config: RunConfig, stage: Stage, tokens: int | None = None) -> None:
        """Start on a run that may generate `tokens`. Pools shared with the last run stay up."""
        await self.end()
        await self.open_pools(specs_of(config, stage))
        self._admission = asyncio.create_task(self._admit(Solver(config, stage), tokens))

    async def open_pools(self, specs: dict[str, Spec]) -> None:
        loaded = {pool.spec.key: pool for pool in self._pools.values()}
        for key in loaded.keys() - {spec.key for spec in specs.values()}:
            await loaded.pop(key).close()
        for role, spec in specs.items():
            if spec.key not in loaded:
                loaded[spec.key] = Pool(role, spec, self._launch, self._may_admit.set)
            loaded[spec.key].reset_stats()
        self._pools = {role: loaded[spec.key] for role, spec in specs.items()}
        judges = [pool for pool in loaded.values() if pool.spec.kind != "generator"]
        for pool in loaded.values():
            pool.downstream = [] if pool in judges else judges

    async def exchange(self, tasks: Sequence[Task]) -> Report:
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
        news, self._outcomes, self._entries = (self._outcomes, self._entries), [], []
        stats = {role: pool.stats() for role, pool in pools.items()}
        return Report(*news, events, logs, len(self._inbox), stats, self._tokens(), self._stopped())

    async def drain(self) -> None:
        """Let the generators finish what they are running, and send them no more."""
        for pool in self._pools.values():
            pool.paused = pool.spec.kind == "generator"

    async def call(self, role: str, requests: Sequence[Any]) -> list[Any]:
        """Results of requests that belong to no problem."""
        pool = self._pools[role]
        clients = (Client(next(self._priorities), {}) for _ in requests)
        results = asyncio.gather(*map(pool.submit, clients, requests))
        while not (await asyncio.wait([results], timeout=REPORT_SECONDS))[0]:
            if pool.stopped:
                results.cancel()
                raise RunStopped(pool.stopped)
        return results.result()

    async def end(self) -> None:
        """Abandon the run's unfinished problems."""
        tasks = [*self._active, *filter(None, [self._admission])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._inbox.clear()
        self._outcomes, self._entries = [], []

    async def close(self) -> None:
        await self.end()
        await asyncio.gather(*(pool.close() for pool in self._distinct().values()))
        self._pools = {}

    def _distinct(self) -> dict[str, Pool]:
        """Each pool once, under its first role."""
        roles = {pool: role for role, pool in reversed(self._pools.items())}
        return {role: pool for role, pool in self._pools.items() if roles[pool] == role}

    def _tokens(self) -> int:
        return sum(pool.tokens for pool in {*self._pools.values()} if pool.spec.kind == "generator")

    def _stopped(self) -> str | None:
        return next((pool.stopped for pool in self._pools.values() if pool.stopped), None)

    async def _admit(self, solver: Solver, tokens: int | None) -> None:
        """Admit a problem whenever every pool could use more work, so every queue is bounded.

        None is admitted until each pool has had a replica ready: if one model cannot load, the
        others have then neither grown nor done work that would be lost.
        """
        pools = list(self._distinct().values())
        while True:
            await self._may_admit.wait()
            self._may_admit.clear()
            if self._stopped():
                self._should_report.set()
            if self._stopped() or (tokens is not None and self._tokens() >= tokens):
                continue
            while self._inbox and len(self._active) < MAX_ACTIVE_PROBLEMS:
                if any(pool.loading or pool.paused or not pool.has_room for pool in pools):
                    break
                task = asyncio.create_task(self._solve(solver, self._inbox.popleft()))
                self._active.add(task)
                task.add_done_callback(self._finished)
                await asyncio.sleep(0)  # Lets the problem queue its first requests.

    async def _solve(self, solver: Solver, task: Task) -> None:
        client = Client(next(self._priorities), {})
        outcome = await solver.solve(
            task,
            lambda role, request: self._pools[role].submit(client, request),
            lambda key, result: self._entries.append((task.problem.id, key, result)),
        )
        self._outcomes.append(outcome)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._active.discard(task)
        self._may_admit.set()
        if not self._active and not self._inbox:
            self._should_report.set()
