"""Everything that Rollout relies on in Ray and that Ray does not promise to keep.

That is its private modules and attributes, its processes and files, and the wording of its
messages. tests/actors/cluster/test_ray_private.py checks each against the installed Ray.
"""

import contextlib
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants, services, state, worker
from ray._private.resource_and_label_spec import ResourceAndLabelSpec
from ray.core.generated import autoscaler_pb2
from ray.exceptions import RayActorError, RayError

HEAD_RESOURCE = "node:__internal_head__"
"""A resource that only the head has."""

CLUSTER_CONFIG = "ray_bootstrap_config.yaml"
"""A head that finds this in its home folder does not ask the cloud's metadata addresses."""

WORKING_DIRECTORIES = "runtime_resources"
"""The folder in which Ray unpacks a job's files, and from which it deletes them afterwards."""

JOB_LOG_LINE = re.compile(r"Running entrypoint for job |\d{4}-\d\d-\d\d [\d:,]+\t[A-Z]+ ")
"""The start of a line that Ray itself writes to a job's log, such as `2026-01-31 09:30:00,123`,
a tab, and `INFO `."""

_CONFIG_FLAG = "--autoscaling-config="


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Ray takes this process's address to be loopback. It reads the variable for that on import."""
    usual = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = usual


@contextlib.contextmanager
def messages_on_stderr() -> Iterator[None]:
    """Ray tells of a dead worker on standard output, which is the program's own."""
    usual = worker.print_to_stdstream

    def on_stderr(data: dict[str, Any], ignore_prefix: bool) -> None:
        usual(data | {"is_err": True}, ignore_prefix)

    worker.print_to_stdstream = on_stderr
    try:
        yield
    finally:
        worker.print_to_stdstream = usual


@contextlib.contextmanager
def daemons_with(variables: Mapping[str, str]) -> Iterator[None]:
    """The processes that Ray starts get these variables, and this process keeps its own."""
    usual = services.start_ray_process

    def start(*arguments: Any, **options: Any) -> Any:
        options["env_updates"] = {**variables, **(options.get("env_updates") or {})}
        return usual(*arguments, **options)

    services.start_ray_process = start
    try:
        yield
    finally:
        services.start_ray_process = usual


def local_gpus() -> int:
    """How many a Ray that started on this machine would have. It starts nothing."""
    resources = ResourceAndLabelSpec().resolve(is_head=False, node_ip_address="127.0.0.1")
    return int(resources.num_gpus or 0)


def own_log_path() -> str:
    """In a worker: the file that its standard error goes to, and so its children's."""
    return str(worker.global_worker.get_err_file_path())


def find_monitor(session: str) -> psutil.Process | None:
    """The process in which Ray runs either version of its autoscaler, or merely watches."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        is_monitor = any("/autoscaler/" in word and word.endswith("/monitor.py") for word in words)
        if is_monitor and any(session in word for word in words):
            return process
    return None


def autoscaling_file(monitor: psutil.Process) -> Path | None:
    """The config by which a monitor scales its cluster. None if it merely watches."""
    for word in monitor.cmdline():
        if word.startswith(_CONFIG_FLAG):
            return Path(monitor.cwd(), os.path.expanduser(word.removeprefix(_CONFIG_FLAG)))
    return None


def kuberay_autoscaling_config() -> Mapping[str, Any]:
    """KubeRay lets the head's service account read its own RayCluster, for the autoscaler.

    Raises `KeyError` outside KubeRay.
    """
    name, namespace = os.environ["RAY_CLUSTER_NAME"], os.environ["RAY_CLUSTER_NAMESPACE"]
    from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer

    return dict(AutoscalingConfigProducer(name, namespace)())


def is_draining(node: str) -> bool:
    """Whether Ray has been told that the node is about to go. It blocks while it asks the head."""
    return node in state.state.get_draining_nodes()


def drain_node(node: str, cause: str, seconds: int) -> None:
    """Tell Ray that the node goes in so many seconds. It ends the node once nothing runs there."""
    # The one reason that a node cannot refuse.
    preemption = autoscaler_pb2.DRAIN_NODE_REASON_PREEMPTION  # type: ignore[attr-defined]
    client = worker.global_worker.gcs_client  # type: ignore[attr-defined]
    client.drain_node(node, preemption, cause, int(1000 * (time.time() + seconds)))


def node_was_lost(error: RayError) -> bool:
    """Whether an actor died with its node, and so through no fault of its own."""
    preempted = isinstance(error, RayActorError) and error.preempted
    return preempted or "its node" in str(error).lower()


def cause_of(error: RayError) -> str:
    """Ray's message, without the lines that only identify the actor."""
    lines = [line for line in str(error).splitlines() if line and not line.startswith("\t")]
    return lines[-1][:300] if lines else type(error).__name__


def worker_failures(error: Exception) -> list[BaseException]:
    """What the workers raised, given the error with which Ray Train gave up."""
    return list(getattr(error, "worker_failures", {}).values())


def run_on_workers(group: Any, function: Callable[[Any, int, int], None], config: Any) -> None:
    """Call `function(config, rank, size)` on each worker of a Ray Train backend's group.

    Ray names the call after the function, so that cannot be a `partial`.
    """
    size = len(group)
    ray.get(
        [group.execute_single_async(rank, function, config, rank, size) for rank in range(size)]
    )


class RequestHook:
    """Put before `JobSubmissionClient` in a class's bases, to have a say in each HTTP request."""

    def around_request(self, method: str, send: Callable[..., Any]) -> Any:
        """`send` makes the request, and takes further options of `requests.request`."""
        raise NotImplementedError

    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        send = partial(super()._do_request, method, endpoint, **options)  # type: ignore[misc]
        return self.around_request(method, send)


def is_not_found(error: Exception) -> bool:
    """Whether the Jobs API answered 404."""
    return "status code 404" in str(error)


def quiet_jobs_client() -> None:
    for module in ("dashboard_sdk", "job.sdk"):
        logging.getLogger(f"ray.dashboard.modules.{module}").setLevel(logging.ERROR)
