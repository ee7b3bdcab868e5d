"""Carries a training through the loss of its workers."""

import logging
import threading
import time
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Protocol

from rollout.errors import RunStopped
from rollout.training.job import TrainingJob
from rollout.training.output import TrainingOutput, TrainingProgress
from rollout_actors.cluster.connection import Cluster
from rollout_actors.cluster.training import WorkerLost, attempt, with_gpus

_TRIES = 4
"""Attempts in a row that may end without a new checkpoint."""
_WATCH_SECONDS = 10.0


class TrainingWatch(Protocol):
    def resuming(self, step: int) -> None: ...

    def waiting(self, seconds: float) -> None:
        """This attempt has yet to make its first step."""

    def update(self, progress: TrainingProgress) -> None: ...


def train_to_end(job: TrainingJob, cluster: Cluster, watch: TrainingWatch) -> None:
    job, output, failures = with_gpus(job, cluster), TrainingOutput(job.config.output or ""), 0
    while not output.result():
        job = replace(job, checkpoint=output.checkpoint())
        if job.checkpoint:
            watch.resuming(job.checkpoint.step)
        try:
            _attempt(job, cluster, output, watch)
        except WorkerLost as error:
            failures = failures + 1 if output.checkpoint() == job.checkpoint else 1
            if failures >= _TRIES:
                raise RunStopped(f"training failed {failures} times in a row: {error}") from None
            logging.getLogger("rollout").warning("training starts again after %s", error)


def _attempt(
    job: TrainingJob, cluster: Cluster, output: TrainingOutput, watch: TrainingWatch
) -> None:
    ending: Future[None] = Future()

    def run() -> None:
        try:
            attempt(job, cluster)
            ending.set_result(None)
        except BaseException as error:
            ending.set_exception(error)

    threading.Thread(target=run, name="rollout-training", daemon=True).start()
    stale, began = output.progress(), time.monotonic()
    while not wait([ending], timeout=_WATCH_SECONDS).done:
        progress = output.progress()
        if progress and progress != stale:
            watch.update(progress)
        else:
            watch.waiting(time.monotonic() - began)
    ending.result()
