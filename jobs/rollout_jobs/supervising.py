"""Carries a training through the loss of its workers, and shows how far it is."""

import logging
import sys
import threading
import time
from concurrent.futures import Future, wait
from dataclasses import replace
from datetime import timedelta

from rollout.base.errors import RunStopped
from rollout.training.job import TrainingJob
from rollout.training.output import TrainingOutput, TrainingProgress
from rollout_actors.cluster.connection import Cluster
from rollout_actors.cluster.training import WorkerLost, attempt, with_gpus

_TRIES = 4
"""Attempts in a row that may end without a new checkpoint."""
_LINE_SECONDS = 10.0


def train_to_end(job: TrainingJob, cluster: Cluster) -> None:
    job, output, failures = with_gpus(job, cluster), TrainingOutput(job.config.output or ""), 0
    while not output.result():
        job = replace(job, checkpoint=output.checkpoint())
        if job.checkpoint:
            print(f"resuming from step {job.checkpoint.step:,}", file=sys.stderr)
        try:
            _watch(job, cluster, output)
        except WorkerLost as error:
            failures = failures + 1 if output.checkpoint() == job.checkpoint else 1
            if failures >= _TRIES:
                raise RunStopped(f"training failed {failures} times in a row: {error}") from None
            logging.getLogger("rollout").warning("training starts again after %s", error)


def _watch(job: TrainingJob, cluster: Cluster, output: TrainingOutput) -> None:
    ending: Future[None] = Future()

    def run() -> None:
        try:
            attempt(job, cluster)
            ending.set_result(None)
        except BaseException as error:
            ending.set_exception(error)

    threading.Thread(target=run, name="rollout-training", daemon=True).start()
    stale, began = output.progress(), time.monotonic()
    while not wait([ending], timeout=_LINE_SECONDS).done:
        progress = output.progress()
        waiting = f"waiting for the first step, {time.monotonic() - began:,.0f} s"
        print(_line(progress) if progress and progress != stale else waiting, file=sys.stderr)
    ending.result()


def _line(progress: TrainingProgress) -> str:
    step, steps = progress.step, progress.steps
    left = timedelta(seconds=round(progress.seconds * (steps - step) / step))
    return f"step {step:,} of {steps:,}, {left} left; loss {progress.loss or 0:.4f}"
