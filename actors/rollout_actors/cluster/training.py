"""One attempt at a training on Ray: a task for one worker, and Ray Train for several."""

import logging
import tempfile
import uuid
from dataclasses import replace

import ray
from ray.exceptions import RayError, RayTaskError

from rollout.base.locations import is_local, locate
from rollout.errors import RolloutError, StorageError, UsageError
from rollout.training.job import TrainingJob
from rollout_actors.cluster.connection import Cluster
from rollout_actors.cluster.ray_private import worker_failures

_WAIT_SECONDS = 7200
"""How long the other workers wait for the first, which uploads the checkpoints."""


class WorkerLost(Exception):
    """Another attempt may get further."""


def with_gpus(job: TrainingJob, cluster: Cluster) -> TrainingJob:
    """By default each worker takes a GPU, unless the cluster can have none."""
    training, total = job.config.training, sum(cluster.nodes)
    gpus = int(total > 0) if training.gpus is None else training.gpus
    if training.workers * gpus > total:
        raise UsageError(
            f"training.workers: {training.workers} workers need a GPU each, and the cluster can "
            f"give {total}; lower it, or set training.gpus=0"
        )
    return replace(job, config=replace(job.config, training=replace(training, gpus=gpus)))


def attempt(job: TrainingJob, cluster: Cluster) -> None:
    """Blocks until the model is written. Raises `WorkerLost`, or what the user must hear."""
    training = job.config.training
    if training.workers > 1:
        return _on_ray_train(job, cluster)
    task = ray.remote(num_cpus=0, num_gpus=training.gpus or 0, max_calls=1, max_retries=0)(_fit)
    try:
        return ray.get(task.remote(job))
    except RayError as error:
        raise _explained([error.cause if isinstance(error, RayTaskError) else error]) from None


def _on_ray_train(job: TrainingJob, cluster: Cluster) -> None:
    from pyarrow.fs import FSSpecHandler, PyFileSystem
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchConfig, TorchTrainer

    from rollout_actors.cluster.rendezvous import OneMachine

    for name in ("ray.train", "ray.data"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    training, output, stored = job.config.training, job.config.output or "", ray.put(job)

    def work() -> None:
        _fit(ray.get(stored))

    with tempfile.TemporaryDirectory(prefix="rollout-ray-train-") as scratch:
        # Ray Train keeps a few files of its own, in a place that every worker must reach.
        filesystem, path = locate(scratch if cluster.is_one_machine else f"{output}/ray")
        backend = "nccl" if training.gpus else "gloo"
        meeting = TorchConfig(backend, timeout_s=_WAIT_SECONDS)
        if cluster.is_one_machine:
            meeting = OneMachine(backend, f"file://{scratch}/rendezvous", _WAIT_SECONDS)
        remote = not (cluster.is_one_machine or is_local(output))
        trainer = TorchTrainer(
            work,
            torch_config=meeting,
            scaling_config=ScalingConfig(
                num_workers=training.workers,
                use_gpu=bool(training.gpus),
                resources_per_worker={"GPU": 1} if training.gpus else {"CPU": 0.01},
            ),
            run_config=RunConfig(
                name=uuid.uuid4().hex,
                storage_path=path,
                storage_filesystem=PyFileSystem(FSSpecHandler(filesystem)) if remote else None,
            ),
        )
        try:
            trainer.fit()
        except TrainingFailedError as error:
            raise _explained([*worker_failures(error), error]) from None


def _fit(job: TrainingJob) -> None:
    from rollout.training.trainer import fit

    fit(job)


def _explained(errors: list[BaseException]) -> BaseException:
    for error in errors:
        if isinstance(error, RolloutError) and not isinstance(error, StorageError):
            return error
    lines = str(errors[0]).strip().splitlines() or [""]
    return WorkerLost(f"{type(errors[0]).__name__}: {lines[-1][:300]}")
