"""Carries out prepared runs, several at once if need be. They share their pools.

It prints nothing and handles no signal, and it connects to Ray only when there is work.
"""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from rollout.config.run import RunConfig
from rollout.core.scoring import ScoreRequest, Scores
from rollout.errors import UsageError
from rollout.models.machine import has_cuda
from rollout.runs.prepare import Prepared
from rollout.runs.specs import specs_of
from rollout.store.folder import Folder
from rollout_actors.background import Background
from rollout_actors.driver.driver import Driver, Progress
from rollout_actors.driver.rates import TokenRates
from rollout_actors.gpus import settle_gpus
from rollout_actors.hosts import Host
from rollout_actors.local import LocalHost

if TYPE_CHECKING:
    from rollout.training.job import TrainingJob
    from rollout_actors.cluster.connection import Cluster

Watch = Callable[[Progress], None]

WATCH_SECONDS = 0.5


@dataclass(eq=False)
class Execution:
    """A run in progress. Waiting for it gives the cause if it was cut short."""

    driver: Driver
    ending: Future[str | None]
    is_abandoned: bool = False
    """After a second Ctrl-C, nothing waits for it."""

    def wait(self, watch: Watch | None = None) -> str | None:
        """If the wait is interrupted, the run commits what is finished and stops."""
        try:
            while not wait([self.ending], timeout=WATCH_SECONDS).done:
                if watch:
                    watch(self.driver.progress)
        except BaseException:
            self.is_abandoned = True
            if not self.driver.is_interrupted:
                self.driver.interrupt("interrupted")
                wait([self.ending])
            raise
        return self.ending.result()

    async def await_end(self, watch: Watch | None = None) -> str | None:
        """As `wait`, with a cancellation as the interruption."""
        ending = asyncio.wrap_future(self.ending)
        try:
            while not (await asyncio.wait([ending], timeout=WATCH_SECONDS))[0]:
                if watch:
                    watch(self.driver.progress)
        except BaseException:
            self.driver.interrupt("interrupted")
            await asyncio.wait([ending])
            raise
        return ending.result()


class Runtime:
    """`local` keeps the scheduler and the models in this process. Any thread may call it."""

    def __init__(self, local: bool = False) -> None:
        self._local = local
        self._background = Background("rollout-driver")
        self._connecting = threading.Lock()
        self._connection = contextlib.ExitStack()
        self._host: Host | None = LocalHost() if local else None
        self._cluster: Cluster | None = None
        self._running: set[Execution] = set()
        self.is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def is_connected(self) -> bool:
        """Whether a run would start without waiting for Ray."""
        return self._host is not None

    def has_gpus(self) -> bool:
        return has_cuda() if self._local else has_gpus()

    def start(self, prepared: Prepared, is_temporary: bool = False) -> Execution:
        """`is_temporary` means that the run's folder need not outlast this process."""
        config, folder = prepared.config, prepared.writer.folder
        host = self._connect() if prepared.todo.remaining else LocalHost()
        if prepared.todo.remaining:
            if not is_temporary:
                host.check_output(folder)
            nodes = host.gpus_by_node(specs_of(config, prepared.stage).values())
            config = settle_gpus(config, prepared.stage, nodes)
        driver = Driver(config, prepared.stage, prepared.writer, prepared.todo, prepared.reuse)
        execution = Execution(driver, self._background.submit(_drive(driver, host, folder.url)))
        self._running.add(execution)
        execution.ending.add_done_callback(lambda _: self._running.discard(execution))
        return execution

    def execute(self, prepared: Prepared) -> str | None:
        """Carry a run to its end. Gives the cause if it was cut short."""
        return self.start(prepared).wait()

    def score(self, config: RunConfig, requests: Sequence[ScoreRequest]) -> list[Scores]:
        """Have the config's verifier score texts that belong to no run."""
        host = self._connect()
        nodes = host.gpus_by_node(specs_of(config, "score").values())
        spec = specs_of(settle_gpus(config, "score", nodes), "score")["verifier"]
        return self._background.submit(host.serve("verifier", spec, requests)).result()

    def clear_for(self, job: "TrainingJob") -> "Cluster":
        """End the pools, so that a training can have their GPUs. Gives the cluster to train on."""
        host = self._connect()
        host.check_output(Folder(job.config.output or ""))
        self._background.submit(host.close()).result()
        assert self._cluster, "training needs Ray"
        return self._cluster

    def close(self) -> None:
        """Runs in progress commit what is finished, and stop."""
        if self.is_closed:
            return
        self.is_closed = True
        with self._connecting, self._connection, contextlib.closing(self._background):
            running = [each for each in list(self._running) if not each.is_abandoned]
            for execution in running:
                if not execution.driver.is_interrupted:
                    execution.driver.interrupt("its session was closed")
            wait([execution.ending for execution in running])
            if self._host:
                self._background.submit(self._host.close()).result()

    def _connect(self) -> Host:
        with self._connecting:
            if self.is_closed:
                raise UsageError("this session is closed; open another")
            if self._host is None:
                from rollout_actors.cluster.connection import connect
                from rollout_actors.cluster.remote import RayHost

                self._cluster = self._connection.enter_context(connect())
                self._host = RayHost(self._cluster)
            return self._host


def has_gpus() -> bool:
    """Whether the cluster has a GPU, or may add one. Ray is imported only if this is asked."""
    from rollout_actors.cluster import connection

    return connection.has_gpus()


async def _drive(driver: Driver, host: Host, run: str) -> str | None:
    running, rates = asyncio.create_task(driver.run(host.scheduler())), TokenRates()
    while not (await asyncio.wait([running], timeout=WATCH_SECONDS))[0]:
        host.publish(run, driver.progress, rates.update(time.monotonic(), driver.progress))
    return running.result()
