"""Whole runs in this process: the real driver, scheduler, pools and replicas, with no Ray."""

import asyncio
import pickle

from rollout.config.settings import read_settings
from rollout.loading.load import load
from rollout.runs.prepare import prepare
from rollout.store.run import Run
from rollout_actors.driver.driver import Driver
from rollout_actors.local import LocalReplica
from rollout_actors.pool.pools import Pools
from rollout_actors.scheduler import Scheduler

SIMULATED = ("problems.path=builtin:arithmetic", "generator.engine=simulated")
VARIES = ("cached_tokens", "verifier_cached_tokens")


def over_the_wire(value):
    return pickle.loads(pickle.dumps(value))


class LocalScheduler(Scheduler):
    """With pools of its own, and with what it is handed pickled, as it is on Ray."""

    def __init__(self, launch=LocalReplica):
        super().__init__(Pools(launch))

    async def close(self):
        await self.end()
        await self._pools.close()

    async def exchange(self, tasks):
        return over_the_wire(await super().exchange(over_the_wire(tasks)))


def prepared(output, *settings):
    return prepare(load(read_settings([*settings, f"output={output}"])))


def driver_of(job):
    return Driver(job.config, job.stage, job.writer, job.todo, job.reuse)


def execute(job, launch=LocalReplica):
    """Carry out a prepared run. Gives the cause if it was cut short."""

    async def drive():
        scheduler = LocalScheduler(launch)
        try:
            return await driver_of(job).run(scheduler)
        finally:
            await scheduler.close()

    return asyncio.run(drive())


def run_locally(output, *settings):
    assert execute(prepared(output, *settings)) is None
    return Run(output)


def simulate(output, *settings):
    """A run on the built-in problems and the simulated generator, in which no problem fails."""
    run = run_locally(output, *SIMULATED, *settings)
    assert run.failures() == []
    return run


def rows(run, ignore=VARIES):
    """Every row, in a fixed order, without the columns that may differ between equal runs."""
    table = run.table().drop_columns(list(ignore))
    return table.sort_by([("problem_id", "ascending"), ("sample_id", "ascending")]).to_pylist()
