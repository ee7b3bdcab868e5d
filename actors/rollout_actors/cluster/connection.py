"""Joins a Ray cluster, or starts a private one that talks to nothing beyond loopback."""

import contextlib
import functools
import logging
import os
import secrets
import signal
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

# Under `uv run`, Ray would upload the working directory and rebuild it for every worker.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")

import ray

from rollout.base.environment import environment_with
from rollout.base.scratch import check_space
from rollout.errors import UsageError
from rollout_actors.background import Background
from rollout_actors.cluster import ray_private
from rollout_actors.cluster.address import names_a_cluster
from rollout_actors.cluster.autoscaler import MOST_NODES, possible_nodes

_RAY_MEGABYTES = 16
"""For its sockets and logs."""
_LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@dataclass(frozen=True)
class Cluster:
    nodes: list[int]
    """The GPUs of each node that it has, or that its autoscaler may add."""

    @property
    def is_one_machine(self) -> bool:
        return len(self.nodes) == 1


class _Connection:
    """A process has one connection to Ray, which lasts until its last user is done.

    It is made on a thread of its own. There Ray installs no signal handler, and its daemons, which
    end with the thread that started them, do not depend on the caller's.
    """

    def __init__(self) -> None:
        self.thread = Background("rollout-ray")
        self._stack = contextlib.ExitStack()
        self._users = 0
        self._cluster: Cluster

    def acquire(self) -> Cluster:
        if not self._users:
            self._cluster = self._stack.enter_context(_connected())
        self._users += 1
        return self._cluster

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            self._stack.close()


_connection = functools.cache(_Connection)


@contextlib.contextmanager
def connect() -> Iterator[Cluster]:
    """The caller's own Ray, or the one at RAY_ADDRESS, or else one that ends with the block."""
    connection = _connection()
    cluster = connection.thread.call(connection.acquire)
    try:
        yield cluster
    finally:
        connection.thread.call(connection.release)


@contextlib.contextmanager
def _connected() -> Iterator[Cluster]:
    if ray.is_initialized():
        yield _survey()
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    with contextlib.ExitStack() as stack:
        stack.enter_context(ray_private.messages_on_stderr())
        if address == "local":
            stack.enter_context(_start_private())
        else:
            stack.callback(ray.shutdown)
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except Exception as error:
                cause = str(error).strip().partition("\n")[0]
                raise UsageError(f"RAY_ADDRESS: cannot join {address}: {cause}") from error
        yield _survey(may_scale=address != "local")


def has_gpus() -> bool:
    """Whether the cluster that `connect` gives has a GPU, or may add one. It starts no Ray."""
    if not ray.is_initialized() and not names_a_cluster():
        return ray_private.local_gpus() > 0
    with connect() as cluster:
        return any(cluster.nodes)


@contextlib.contextmanager
def private_environment() -> Iterator[Mapping[str, str]]:
    """Variables for the daemons of a Ray that stays on this machine.

    A new head asks the cloud's metadata addresses where it is, even with usage statistics off,
    unless it finds a cluster config in its home folder. So it gets a home of its own.
    """
    with tempfile.TemporaryDirectory(prefix="rollout-ray-") as home:
        Path(home, ray_private.CLUSTER_CONFIG).write_text("{}\n")
        yield {**_LOOPBACK, "HOME": home, "PYTHONUSERBASE": site.getuserbase()}


@contextlib.contextmanager
def _start_private() -> Iterator[None]:
    check_space(os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp", _RAY_MEGABYTES)
    # A closing terminal signals Ray's daemons too. They inherit this thread's mask, so they last
    # until the run has stopped.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    # Ray reads the token once in a process, so it must outlast this cluster.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    variables = {
        "HOME": os.path.expanduser("~"),  # For model caches and credentials.
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),  # For the user's modules.
    }
    with private_environment() as daemons, ray_private.loopback_only():
        try:
            with environment_with(_LOOPBACK), ray_private.daemons_with(daemons):
                ray.init(
                    "local",
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    runtime_env={"env_vars": variables},
                )
            yield
        finally:
            ray.shutdown()


def _survey(may_scale: bool = True) -> Cluster:
    live = [int(node["Resources"].get("GPU", 0)) for node in ray.nodes() if node["Alive"]]
    possible: list[int] | None = []
    if may_scale:
        on_head = ray.remote(num_cpus=0, resources={ray_private.HEAD_RESOURCE: 0.001})
        session = ray.get_runtime_context().get_session_name()
        possible = ray.get(on_head(possible_nodes).remote(session))
    if possible is None:  # Scaled to zero, it would otherwise pass for a cluster with no GPUs.
        logging.getLogger("rollout").warning(
            "cannot read how this cluster scales, so it is taken to add any GPUs that are needed"
        )
        possible = [max(8, *live)] * MOST_NODES
    return Cluster(max(live, possible, key=lambda nodes: (sum(nodes), len(nodes))))
