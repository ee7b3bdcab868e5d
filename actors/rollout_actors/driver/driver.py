"""Feeds a scheduler with problems and hands its results to the writer.

All storage I/O is here, in the user's own process, with the user's own paths and credentials. A
scheduler that dies is replaced, and gets the unfinished problems again with their journal.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from rollout.base.printable import printable
from rollout.config.run import RunConfig
from rollout.core.outcome import Result, Solved, Stage, Task
from rollout.errors import Refused, RunStopped
from rollout.store.attempts import RunAttempt, read_attempts
from rollout.store.failures import read_failures
from rollout.store.journal import Entry
from rollout.store.logs import MOST_IN_AN_ATTEMPT, ReplicaLog, write_log
from rollout.store.reuse import Reuse
from rollout.store.schema import Record
from rollout.store.sizes import task_bytes
from rollout.store.spool import Spool
from rollout.store.tally import Tally
from rollout.store.writer import Writer
from rollout_actors.driver.breaker import Breaker
from rollout_actors.driver.flushing import Flusher
from rollout_actors.driver.judge_watch import JudgeWatch
from rollout_actors.driver.rollout_watch import RolloutWatch
from rollout_actors.driver.spending import GRACE, Spending
from rollout_actors.pool.stats import PoolStats
from rollout_actors.scheduler import SchedulerReport

log = logging.getLogger("rollout")

INBOX = 1024
INBOX_BYTES = 16 << 20
"""The scheduler's inbox is full at so many problems, or so many bytes of them."""
MAX_BACKLOG_SHARDS = 2
MAX_FRUITLESS_SCHEDULERS = 5


class SchedulerLost(Exception):
    pass


class SchedulerHandle(Protocol):
    """Each call but `end` raises `SchedulerLost` if it has died. `begin` then starts a new one."""

    async def begin(self, config: RunConfig, stage: Stage, tokens: int | None) -> None: ...

    async def exchange(self, tasks: Sequence[Task]) -> SchedulerReport: ...

    async def drain(self) -> None: ...

    async def end(self) -> None: ...


@dataclass(frozen=True)
class Progress:
    total: int
    done: int
    failed: int = 0
    tally: Tally = field(default_factory=Tally)
    """Of what is committed."""
    tokens: int = 0
    commit_lag: float = 0.0
    pools: dict[str, PoolStats] = field(default_factory=dict)


class Driver:
    def __init__(
        self, config: RunConfig, stage: Stage, writer: Writer, todo: Spool, reuse: Reuse | None
    ) -> None:
        self._config = config
        self._stage = stage
        self._writer = writer
        self._reuse = reuse
        self._tasks = iter(todo)
        self._attempt = RunAttempt(todo.total, config.problems.partition)
        self._remaining = todo.remaining
        self._unfinished: dict[str, Task] = {}
        self._inbox: deque[int] = deque()
        """The size of each task that the scheduler has yet to admit."""
        self._replay: dict[str, dict[str, Result]] = {}
        failures = read_failures(writer.folder)
        self._breaker = Breaker(set(failures))
        self._refused = {f.problem_id for f in failures.values() if f.error == Refused.__name__}
        self._watch = RolloutWatch(config, writer.log.tally)
        self._judge_watch = JudgeWatch(writer.log.tally)
        earlier = read_attempts(writer.folder)
        self._spending = Spending(config.budget, earlier)
        self._draining: str | None = None
        self._interrupted: str | None = None
        self._fruitless = 0
        self._saved_logs = 0
        self.started = bool(earlier) or not todo.remaining
        """Until the models are up, only logs are written, so that a corrected command can run."""
        self.progress = Progress(todo.total, todo.total - todo.remaining, tally=writer.log.tally)

    def interrupt(self, cause: str) -> None:
        """Commit what is finished and stop. Any thread may call it."""
        self._interrupted = cause

    @property
    def is_interrupted(self) -> bool:
        return self._interrupted is not None

    async def run(self, scheduler: SchedulerHandle) -> str | None:
        """Gives the cause if the run was cut short."""
        self._flusher = Flusher(self._writer, self._spending, self._config.storage_seconds)
        self._clock = asyncio.get_running_loop().time
        self._began = self._clock()
        stopped = None
        try:
            await self._outlive_schedulers(scheduler)
        except RunStopped as error:
            stopped = error.cause
        if self.started:
            self._attempt = replace(self._attempt, ended=True, stopped=stopped)
            try:
                await self._flusher.commit(self._attempt)
            except RunStopped as error:
                return stopped or str(error)
        self.progress = replace(self.progress, tally=self._writer.log.tally)
        return stopped

    async def _outlive_schedulers(self, scheduler: SchedulerHandle) -> None:
        while True:
            self._replay = await self._flusher.patiently(self._writer.load_journal)
            try:
                return await self._feed(scheduler) if self._remaining else None
            except SchedulerLost as error:
                self._fruitless += 1
                if self._fruitless == MAX_FRUITLESS_SCHEDULERS:
                    raise RunStopped(f"the scheduler keeps dying: {error}") from error
                log.warning("lost the scheduler, starting another: %s", error)
                if self.started:
                    await self._flusher.commit(self._attempt)

    async def _feed(self, scheduler: SchedulerHandle) -> None:
        self._check(self._spending.spent(self._attempt))
        before = self._attempt
        self._draining = None
        await scheduler.begin(self._config, self._stage, self._spending.tokens_left(before))
        try:
            unfinished = list(self._unfinished.values())
            batch = await self._prepare(unfinished + self._next_tasks(len(unfinished)))
            while self._remaining:
                report = await scheduler.exchange(batch)
                self._take(report, before)
                await self._save_logs(report.logs)
                if cause := self._watch.tripped or self._judge_watch.tripped:
                    raise RunStopped(cause)
                if self._remaining:
                    self._check(report.stopped)
                    await self._wind_down(scheduler, report)
                    writer_is_behind = self._writer.backlog > MAX_BACKLOG_SHARDS
                    tasks = [] if writer_is_behind else self._next_tasks(report.waiting)
                    batch = await self._prepare(tasks)
            if complaint := self._watch.complaint or self._judge_watch.complaint:
                log.warning("%s", complaint)
        finally:
            await scheduler.end()

    async def _save_logs(self, logs: Sequence[ReplicaLog]) -> None:
        for replica_log in logs[: MOST_IN_AN_ATTEMPT - self._saved_logs]:
            self._saved_logs += 1
            save = partial(write_log, self._writer.folder, replica_log)
            address = await self._flusher.patiently(save)
            log.warning("the end of the %s replica's log is in %s", replica_log.role, address)

    def _next_tasks(self, waiting: int) -> list[Task]:
        """Enough to fill the scheduler's inbox, in which some are `waiting`."""
        while len(self._inbox) > waiting:
            self._inbox.popleft()
        room = INBOX_BYTES - sum(self._inbox)
        tasks: list[Task] = []
        while waiting + len(tasks) < INBOX and room > 0 and (task := next(self._tasks, None)):
            if task.problem.id in self._writer.log:  # Another driver has done it meanwhile.
                self._remaining -= 1
            else:
                if task.problem.id in self._refused:
                    task = replace(task, refused_before=True)
                self._unfinished[task.problem.id] = task
                self._breaker.admit(task.problem.id)
                tasks.append(task)
                size = task_bytes(task) + (self._reuse.size(task.problem.id) if self._reuse else 0)
                self._inbox.append(size)
                room -= size
        return tasks

    async def _prepare(self, tasks: list[Task]) -> list[Task]:
        """Give each task the results that it need not ask for."""
        earlier: dict[str, dict[str, Result]] = {}
        if tasks and (reuse := self._reuse):
            ids = [task.problem.id for task in tasks]
            earlier = await self._flusher.patiently(lambda: {i: reuse.results(i) for i in ids})
        prepared = []
        for task in tasks:
            reused = earlier.get(task.problem.id, {})
            replay = self._replay.pop(task.problem.id, {}) | reused
            prepared.append(
                replace(task, replay=replay, reused=frozenset(reused)) if replay else task
            )
        return prepared

    def _take(self, report: SchedulerReport, before: RunAttempt) -> None:
        for event in report.events:
            log.warning("%s", printable(event))
        self._writer.note(map(Entry._make, report.entries))
        for outcome in report.outcomes:
            problem = self._unfinished.pop(outcome.problem_id).problem
            if isinstance(outcome, Solved):
                self._writer.add(Record(problem, outcome.samples))
                if self._stage == "generate":
                    self._watch.add(outcome.samples)
                if self._stage != "score":
                    self._judge_watch.add(outcome.samples)
            else:
                self._writer.fail(outcome)
            self._breaker.settle(outcome)
        self._remaining -= len(report.outcomes)

        pools = report.pools
        self._attempt = replace(
            self._attempt,
            seconds=self._clock() - self._began,
            tokens=before.tokens + report.tokens,
            gpu_seconds=before.gpu_seconds + sum(pool.gpu_seconds for pool in pools.values()),
            requests={role: before.requests.get(role, []) + pools[role].served for role in pools},
            contexts={role: pool.context for role, pool in pools.items() if pool.context},
        )
        if report.outcomes or report.entries:
            self._fruitless = 0
        if not self.started:
            self.started = not any(pool.loading for pool in pools.values())
            sizes = {role: pool.parameters for role, pool in pools.items() if pool.parameters}
            manifest = self._writer.manifest
            self._writer.manifest = replace(manifest, parameters=manifest.parameters | sizes)
        if self.started:
            self._flusher.poll(self._attempt)
        total = self._attempt.problems
        failed = len(self._writer.failed)
        self.progress = Progress(
            total,
            total - self._remaining - failed,
            failed,
            self._writer.log.tally,
            self._attempt.tokens,
            self._flusher.commit_lag,
            pools,
        )

    async def _wind_down(self, scheduler: SchedulerHandle, report: SchedulerReport) -> None:
        """Stop starting requests ahead of the budget, so that none is cut short at its end."""
        pools = report.pools.values()
        if self._draining and not any(pool.running for pool in pools):
            raise RunStopped(self._draining)
        if not self._draining and (cause := self._spending.spent(self._attempt, pools)):
            self._draining = cause
            await scheduler.drain()

    def _check(self, stopped: str | None = None) -> None:
        overspent = self._spending.spent(self._attempt, grace=GRACE)
        if cause := self._interrupted or stopped or overspent or self._breaker.tripped:
            raise RunStopped(cause)
