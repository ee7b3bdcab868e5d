"""Seeded schedules of every fault at once. Each must end with an undisturbed run's rows."""

import asyncio
import contextlib
import functools
import logging
import random
from collections import Counter
from types import SimpleNamespace

import fsspec

from rollout.store.run import Run
from tests.support.faults import FaultyStorage, Fleet, KillableScheduler
from tests.support.local import SIMULATED, driver_of, prepared, rows, simulate
from tests.support.virtual import run_virtually

STRATEGIES = (
    ("strategy.name=best_of_n", "strategy.n=4", "verifier.engine=simulated"),
    ("strategy.name=beam", "strategy.n=4", "strategy.width=2", "verifier.engine=simulated"),
    ("strategy.name=shepherd", "strategy.n=2", "strategy.rollouts=2"),
    ("strategy.name=revision", "strategy.n=4", "strategy.chains=2"),
)
RUN = (*SIMULATED, "problems.limit=6", "generator.simulation.token_seconds=0.03")
REPLICA_FAULTS = ("dead", "preempted", "hung", "engine dead", "flaky")
FAULTS = (*REPLICA_FAULTS, "scheduler", "crash", "rival", "outage")


@functools.cache
def undisturbed(strategy):
    url = f"memory://undisturbed/{STRATEGIES.index(strategy)}"
    return rows(simulate(url, *RUN, *strategy, "generator.simulation.token_seconds=0"))


def one_thread(workers):
    return contextlib.nullcontext(SimpleNamespace(map=map))


class Process:
    """One `rollout run`, whose storage calls may be refused or lose their replies."""

    def __init__(self, world):
        self.crashed, self.fleet = False, Fleet(start_seconds=0.3)
        replicas = f"generator.min_replicas={world.rng.randint(1, 3)}"
        sizes = (replicas, "generator.max_requests=3", "generator.stall_seconds=2")
        job = prepared(world.url, *RUN, *world.strategy, *sizes)
        driver, self.scheduler = driver_of(job), KillableScheduler(self.fleet)
        FaultyStorage(job.writer.folder, lambda operation: world.storage_fault(self))
        self.task = asyncio.create_task(driver.run(self.scheduler))

    async def kill(self):
        self.crashed = True
        self.task.cancel()
        await self.scheduler.close()


class World:
    def __init__(self, seed, happened):
        self.rng, self.happened = random.Random(seed), happened
        self.url, self.strategy = f"memory://faults/{seed}", STRATEGIES[seed % len(STRATEGIES)]
        self.down_until = 0.0
        self.processes = []

    def storage_fault(self, process):
        if process.crashed or asyncio.get_running_loop().time() < self.down_until:
            return "refused"
        fault = self.rng.choices([None, "refused", "reply lost", "dies"], [94, 2, 3.5, 0.5])[0]
        process.crashed = fault == "dies"  # In the middle of a flush.
        self.happened[fault] += 1
        return fault

    async def inject(self, fault, process):
        if fault in REPLICA_FAULTS:
            kinds = ("generator",) if fault == "hung" else ("generator", "verifier", "grader")
            living = [replica for kind in kinds for replica in process.fleet.living(kind)]
            serving = [replica for replica in living if hasattr(replica, "_engine")]
            if not serving:
                return
            self.rng.choice(serving).state = fault
        elif fault == "scheduler":
            process.scheduler.doomed = True
        elif fault == "crash":
            process.crashed = True
        elif fault == "rival":
            self.processes.append(Process(self))
        else:
            self.down_until = asyncio.get_running_loop().time() + self.rng.uniform(1, 6)
        self.happened[fault] += 1

    async def play(self):
        """Crashed processes are run again, as a user or a job controller would."""
        faults = self.rng.choices(FAULTS, k=self.rng.randint(2, 6))
        self.processes.append(Process(self))
        while self.processes:
            await asyncio.sleep(self.rng.uniform(0.1, 1.5))
            for process in list(self.processes):
                if process.crashed or process.task.done():
                    self.processes.remove(process)
                    if process.crashed:
                        self.processes.append(Process(self))
                    else:
                        assert process.task.result() is None
                    await process.kill()
            if faults and self.processes:
                await self.inject(faults.pop(), self.rng.choice(self.processes))


def test_no_problem_is_lost_or_duplicated(caplog, monkeypatch):
    for module in ("folder", "shards"):  # Threads would draw their faults in no fixed order.
        monkeypatch.setattr(f"rollout.store.{module}.ThreadPoolExecutor", one_thread)
    caplog.set_level(logging.CRITICAL + 1, "rollout")
    happened = Counter()
    for seed in range(500):
        world = World(seed, happened)
        expected = undisturbed(world.strategy)
        run_virtually(world.play())
        run = Run(world.url)
        assert rows(run) == expected, f"seed {seed}"
        assert (run.status().problems_done, run.failures()) == (6, []), f"seed {seed}"
        fsspec.filesystem("memory").rm(world.url, recursive=True)
    print(dict(happened))
    assert {*FAULTS, "refused", "reply lost", "dies"} <= set(happened)
