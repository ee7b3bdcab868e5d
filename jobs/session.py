"""A job's time on the cluster. Runs of one session share their pools, so models load once."""

import asyncio
import contextlib
import gc
import signal
import sys
import threading
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, TypeVar

import psutil

from actors.cluster import Cluster, connect
from actors.driver import Driver
from actors.gpus import settle_gpus
from actors.metrics import Metrics
from actors.ray_private import WORKING_DIRECTORIES
from actors.remote import GC_ALLOCATIONS, RayScheduler
from actors.specs import Spec
from jobs.progress import ProgressDisplay
from rollout.config.run import RunConfig
from rollout.errors import UsageError
from rollout.store.folder import Folder
from rollout.verifiers.contract import ScoreRequest, Scores

if TYPE_CHECKING:
    from jobs.run import Prepared
    from rollout.training.job import Job

T = TypeVar("T")

_SHARED_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "weka", "fuse.")


class Session(contextlib.ExitStack):
    """It connects to Ray only when there is something to do."""

    def __init__(self) -> None:
        super().__init__()
        self._cluster: Cluster | None = None
        self._scheduler = RayScheduler()

    def execute(self, prepared: "Prepared") -> str | None:
        """Carry a run to its end. Gives the cause if it was cut short."""
        config, writer, metrics = prepared.config, prepared.writer, None
        if prepared.todo.remaining:
            cluster = self._connect()
            _check_output(writer.folder, cluster)
            config = settle_gpus(config, prepared.stage, cluster.nodes)
            metrics = Metrics(writer.folder.url)
        driver = Driver(config, prepared.stage, writer, prepared.todo, prepared.reuse)
        with (
            _quiet_output(),
            _collecting_seldom(),
            _interrupting(driver),
            ProgressDisplay(writer.manifest.simulated) as display,
        ):
            ending = _in_background(driver.run(self._scheduler))
            while not wait([ending], timeout=0.5).done:
                display.update(driver.progress)
                if metrics:
                    metrics.publish(driver.progress, display.token_rates)
        return ending.result()

    def score(self, config: RunConfig, requests: Sequence[ScoreRequest]) -> list[Scores]:
        """Have the config's verifier score texts that belong to no run."""
        spec = Spec("verifier", settle_gpus(config, "score", self._connect().nodes).verifier)
        return _in_background(self._scheduler.serve("verifier", spec, requests)).result()

    def train(self, job: "Job") -> None:
        """Carry a training to its end. The pools go first, so that it can have their GPUs."""
        from jobs.supervising import train_to_end

        cluster = self._connect()
        _check_output(Folder(job.config.output or ""), cluster)
        self._scheduler.close()
        with _quiet_output():
            train_to_end(job, cluster)

    def _connect(self) -> Cluster:
        if self._cluster is None:
            self._cluster = self.enter_context(connect())
            self.callback(self._scheduler.close)
        return self._cluster


def _in_background(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """On a loop of its own, since the caller's thread may have one running, as a notebook does."""
    future: Future[T] = Future()

    async def run() -> None:
        try:  # Settled before the loop closes, which would wait for a thread hung on storage.
            future.set_result(await coroutine)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=asyncio.run, args=[run()], name="rollout-driver", daemon=True).start()
    return future


def _quiet_output() -> contextlib.AbstractContextManager[object]:
    """Ray tells of a dead worker on standard output, which is for results."""
    return contextlib.redirect_stdout(sys.stderr)


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    usual = gc.get_threshold()
    gc.set_threshold(GC_ALLOCATIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextlib.contextmanager
def _interrupting(driver: Driver) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM commits what is finished. A second Ctrl-C does not wait."""

    def interrupt(number: int, frame: object) -> None:
        driver.interrupt("interrupted")
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def _check_output(folder: Folder, cluster: Cluster) -> None:
    if not folder.local:
        return
    if f"/{WORKING_DIRECTORIES}/" in folder.url:
        raise UsageError(
            f"output: {folder.url} is in the job's working directory, which Ray deletes "
            "afterwards; name an s3:// address or an absolute path"
        )
    mounts = psutil.disk_partitions(all=True)
    holding = [m for m in mounts if f"{folder.url}/".startswith(f"{m.mountpoint.rstrip('/')}/")]
    kind = max(holding, key=lambda mount: len(mount.mountpoint)).fstype if holding else ""
    if not cluster.is_one_machine and not kind.startswith(_SHARED_FILE_SYSTEMS):
        raise UsageError(
            f"output: {folder.url} is local to one node of a multi-node cluster, so the run would "
            "be lost with that node; name an s3:// address or a folder on a network file system"
        )
