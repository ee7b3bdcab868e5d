"""Replicas, schedulers and storage that fail on demand, for runs in this process."""

import asyncio
import functools

from rollout.errors import EngineDied
from rollout_actors.driver.driver import SchedulerLost
from rollout_actors.local import LocalReplica
from rollout_actors.protocol import Fault, ReplicaLost
from tests.support.local import LocalScheduler


class Breakable(LocalReplica):
    """`state` is `well`, `dead`, `preempted`, `hung`, `engine dead` or `flaky`.

    `fails(kind, request)` may give an error for the engine to raise, or a function that stands in
    for the engine's `run`.
    """

    def __init__(self, spec, kills=lambda request: False, start_seconds=1.0, fails=None):
        super().__init__(spec)
        self.kind, self.state, self.seen = spec.kind, "well", []
        self.most_running = 0
        self._kills, self._start_seconds, self._fails = kills, start_seconds, fails

    def lose(self, how):
        """`how` is `draining`, or a state."""
        if how == "draining":
            self.leave()
        else:
            self.state = how

    async def _reach(self):
        await asyncio.sleep(0.01)
        if self.state == "hung":
            await asyncio.Event().wait()
        if self.state in ("dead", "preempted"):
            raise ReplicaLost(self.state, blameless=self.state == "preempted")

    async def start(self):
        await asyncio.sleep(self._start_seconds)
        await self._reach()
        ready = await super().start()
        if self._fails:
            self._engine.run = functools.partial(self._run_or_fail, self._engine.run)
        return ready

    async def _run_or_fail(self, run, request):
        fault = self._fails(self.kind, request)
        if isinstance(fault, Exception):
            raise fault
        return await (fault or run)(request)

    async def submit(self, mail):
        self.seen += [request for _, request in mail.requests]
        await super().submit(mail)
        self.most_running = max(self.most_running, len(self._running))
        if any(self._kills(request) for _, request in mail.requests):
            self.state = "dead"
        if mail.requests:
            await self._reach()

    async def collect(self):
        collected = await super().collect()
        await self._reach()
        if self.state in ("engine dead", "flaky") and collected.results:
            error = EngineDied if self.state == "engine dead" else Exception
            (ticket, _), *others = collected.results
            self.state = "well" if self.state == "flaky" else self.state
            return collected._replace(results=[(ticket, Fault(error, "injected")), *others])
        return collected

    async def stop(self, gently):
        self.state = "dead"
        await super().stop(gently)


class Fleet(list):
    """Launches breakable replicas, and remembers them."""

    def __init__(self, **options):
        self._options = options

    def __call__(self, spec):
        self.append(Breakable(spec, **self._options))
        return self[-1]

    def of(self, kind):
        return [replica for replica in self if replica.kind == kind]

    def living(self, kind):
        return [replica for replica in self.of(kind) if replica.state != "dead"]


class KillableScheduler:
    def __init__(self, launch):
        self._launch, self._scheduler, self.doomed = launch, None, False

    async def begin(self, *arguments):
        self._scheduler = self._scheduler or LocalScheduler(self._launch)
        await self._scheduler.begin(*arguments)

    async def exchange(self, tasks):
        report = await self._scheduler.exchange(tasks)
        if self.doomed:
            await self.close()
            raise SchedulerLost("killed")
        return report

    async def drain(self):
        await self._scheduler.drain()

    async def end(self):
        if self._scheduler:
            await self._scheduler.end()

    async def close(self):
        scheduler, self._scheduler, self.doomed = self._scheduler, None, False
        if scheduler:
            await scheduler.close()


class FaultyStorage:
    """Stands between a `Folder` and its file system. `fault(operation)` may name what goes wrong:
    `refused` before the operation, `reply lost` after it, or a function to call just before it."""

    def __init__(self, folder, fault):
        self._filesystem, self._fault = folder._filesystem, fault
        folder._filesystem = self

    def __getattr__(self, operation):
        def call(*arguments, **options):
            fault = self._fault(operation)
            if callable(fault):
                fault()
            if fault == "refused":
                raise ConnectionError("refused")
            result = getattr(self._filesystem, operation)(*arguments, **options)
            if fault == "reply lost":
                raise TimeoutError("reply lost")
            return result

        return call


def _flipped(data, rng):
    """Eight bytes in a row, anywhere."""
    start = rng.randrange(4, len(data) - 8)
    return data[:start] + bytes(byte ^ 0xFF for byte in data[start : start + 8]) + data[start + 8 :]


DAMAGES = {
    "truncated": lambda data, rng: data[: rng.randrange(1, len(data) - 1)],
    "flipped": _flipped,
    "empty": lambda data, rng: b"",
}
