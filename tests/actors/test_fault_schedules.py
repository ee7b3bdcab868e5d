"""Seeded schedules of every fault at once. Each must end with an undisturbed run's rows.

Only a problem for which a model wrote nothing may differ, and it gets no label from that.
"""

import asyncio
import contextlib
import functools
import logging
import random
from collections import Counter
from types import SimpleNamespace

import fsspec
import pytest

from rollout.core.generation import Completion
from rollout.engines.openai.failures import EmptyReply
from rollout.errors import DamagedFile, RequestError
from rollout.store.folder import Folder
from rollout.store.run import Run
from tests.support.faults import DAMAGES, FaultyStorage, Fleet, KillableScheduler
from tests.support.local import SIMULATED, driver_of, prepared, rows, simulate
from tests.support.virtual import run_virtually

STRATEGIES = (
    ("strategy.name=best_of_n", "strategy.n=4", "verifier.engine=simulated"),
    ("strategy.name=beam", "strategy.n=4", "strategy.width=2", "verifier.engine=simulated"),
    ("strategy.name=shepherd", "strategy.n=2", "strategy.rollouts=2"),
    ("strategy.name=revision", "strategy.n=4", "strategy.chains=2"),
)
RUN = (*SIMULATED, "problems.limit=6", "generator.simulation.token_seconds=0.03")
REPLICA_FAULTS = ("dead", "preempted", "hung", "engine dead", "flaky", "draining")
REQUEST_FAULTS = ("failed request", "empty reply", "blank output")
FILE_FAULTS = {
    "damaged segment": "journal",
    "damaged attempt": "attempts",
    "damaged failures": "errors",
    "damaged shard": "samples",
    "lost shard": "samples",
}
FAULTS = (*REPLICA_FAULTS, *REQUEST_FAULTS, *FILE_FAULTS, "scheduler", "crash", "rival", "outage")


@functools.cache
def undisturbed(strategy):
    url = f"memory://undisturbed/{STRATEGIES.index(strategy)}"
    return rows(simulate(url, *RUN, *strategy, "generator.simulation.token_seconds=0"))


def one_thread(workers):
    return contextlib.nullcontext(SimpleNamespace(map=map))


class Process:
    """One `rollout run`, whose storage calls may be refused or lose their replies."""

    def __init__(self, world):
        self.crashed, self.fleet = False, Fleet(start_seconds=0.3, fails=world.request_fault)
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
        self.processes, self.folder = [], Folder(self.url)
        self.next_request, self.empty_tries, self.blanked = None, Counter(), []

    def request_fault(self, kind, request):
        """An endpoint's empty reply comes up to three times, and the third fails the problem."""
        if kind != "generator" and self.next_request != "failed request":
            return None
        fault, self.next_request = self.next_request, None
        self.happened[fault] += 1
        if fault == "failed request":
            return RequestError("injected")
        if fault == "blank output":
            self.blanked.append(request.messages[0].content)
            return lambda request: asyncio.sleep(0, Completion("", "stop", 1, 1))
        if fault == "empty reply":
            self.empty_tries[request.seed] = self.rng.randint(1, 3)
        if self.empty_tries[request.seed]:
            self.empty_tries[request.seed] -= 1
            return EmptyReply("injected")
        return None

    def damage(self, fault):
        """While no process runs, as the cure for a shard asks."""
        root = self.url.removeprefix("memory:/") + "/"
        in_order_of_writing = [
            path.removeprefix(root) for path in fsspec.filesystem("memory").store
        ]
        if names := [name for name in in_order_of_writing if name.startswith(FILE_FAULTS[fault])]:
            name = self.rng.choice(names)
            if fault == "lost shard":
                self.folder.delete(name)
            elif len(data := self.folder.read(name)) > 12:
                self.folder.put(name, self.rng.choice([*DAMAGES.values()])(data, self.rng))
            self.happened[fault] += 1

    def curing(self, use):
        """Deletes each file that an error names, as the error says to."""
        while True:
            try:
                return use()
            except DamagedFile as error:
                self.folder.delete(str(error).split()[0].removeprefix(f"{self.url}/"))
                self.happened["cured"] += 1

    def start(self):
        self.processes.append(self.curing(lambda: Process(self)))

    def is_complete(self):
        if not self.folder.exists("run.json"):
            return False
        table = self.curing(Run(self.url).table)
        state = self.curing(Run(self.url).status).state
        self.happened[state] += 1
        assert state != "complete" or len(table["problem_id"].unique()) == 6
        return state == "complete"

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
            self.rng.choice(serving).lose(fault)
        elif fault in REQUEST_FAULTS:
            self.next_request = fault
            return
        elif fault in FILE_FAULTS:
            while self.processes:
                await self.processes.pop().kill()
            self.damage(fault)
            return
        elif fault == "scheduler":
            process.scheduler.doomed = True
        elif fault == "crash":
            process.crashed = True
        elif fault == "rival":
            self.start()
        else:
            self.down_until = asyncio.get_running_loop().time() + self.rng.uniform(1, 6)
        self.happened[fault] += 1

    async def play(self):
        """The run is started again until it is complete, as a user or a job controller would."""
        faults = self.rng.choices(FAULTS, k=self.rng.randint(2, 8))
        while self.processes or not self.is_complete():
            if not self.processes:
                self.start()
            await asyncio.sleep(self.rng.uniform(0.1, 1.5))
            for process in list(self.processes):
                if process.crashed or process.task.done():
                    self.processes.remove(process)
                    if process.crashed:
                        self.start()
                    else:
                        assert process.task.result() is None
                    await process.kill()
            if faults and self.processes:
                await self.inject(faults.pop(), self.rng.choice(self.processes))
            elif faults and faults[-1] in FILE_FAULTS:
                self.damage(faults.pop())


def check_rows(found, expected, blanked, seed):
    def unaffected(rows):
        return [row for row in rows if not any(row["problem"] in prompt for prompt in blanked)]

    assert unaffected(found) == unaffected(expected), f"seed {seed}"
    labels = {(row["problem_id"], row["text"]): row["step_labels"] for row in expected}
    for row in found:
        if not row["text"]:
            assert row["correct"] is None and not row["step_labels"], f"seed {seed}"
        elif right := labels.get((row["problem_id"], row["text"])):
            assert all(
                got in (label, None) for got, label in zip(row["step_labels"], right, strict=True)
            )


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 500), marks=pytest.mark.slow)]
)
def test_no_problem_is_lost_or_duplicated(caplog, monkeypatch, seeds):
    for module in ("folder", "shards"):  # Threads would draw their faults in no fixed order.
        monkeypatch.setattr(f"rollout.store.{module}.ThreadPoolExecutor", one_thread)
    monkeypatch.setattr("rollout_actors.replica.LONG_TOKENS", 1)  # So these short texts are kept.
    monkeypatch.setattr("rollout_actors.replica.PIECE_SECONDS", 0.5)
    caplog.set_level(logging.CRITICAL + 1, "rollout")
    happened = Counter()
    for seed in seeds:
        world = World(seed, happened)
        expected = undisturbed(world.strategy)
        run_virtually(world.play())
        run = Run(world.url)
        check_rows(rows(run), expected, world.blanked, seed)
        assert (run.status().problems_done, run.failures()) == (6, []), f"seed {seed}"
        fsspec.filesystem("memory").rm(world.url, recursive=True)
    print(dict(happened))
    rare = {"damaged failures"} if len(seeds) == 100 else set()
    every = {*FAULTS, "refused", "reply lost", "dies", "cured", "incomplete"}
    assert every - rare <= set(+happened)
