"""Heads that take jobs, with or without Ray's real autoscaler. Its nodes are local processes."""

import contextlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.cluster import Head, descendants, kill_tree, ray_head, wait_until
from tests.support.s3 import free_port

PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"


@dataclass(frozen=True)
class JobHead(Head):
    address: str
    """For a driver. RAY_ADDRESS in `env` is the dashboard, as for a user who submits from afar."""
    metrics: str


@contextlib.contextmanager
def job_head(*options, env=(), port=None):
    dashboard, metrics = free_port(), free_port()
    ports = (f"--dashboard-port={dashboard}", f"--metrics-export-port={metrics}")
    # Its jobs find no module of the tests, only what was shipped.
    env = {"PYTHONPATH": "", **dict(env)}
    with ray_head(*ports, *options, env=env, port=port) as head:
        remote = head.env | {"RAY_ADDRESS": f"http://127.0.0.1:{dashboard}"}
        head = JobHead(
            head.pid,
            remote,
            head.folder,
            head.env["RAY_ADDRESS"],
            f"http://127.0.0.1:{metrics}/metrics",
        )
        wait_until(lambda: ask(head, "/api/jobs/") is not None)
        yield head


@pytest.fixture(scope="session")
def jobs_head():
    """One node that takes jobs and reports its metrics promptly."""
    with job_head("--num-gpus=0", env={"RAY_metrics_report_interval_ms": "500"}) as head:
        yield head


def ask(head, path):
    """The dashboard's answer, or None if it has none yet."""
    token = {"Authorization": f"Bearer {head.env['RAY_AUTH_TOKEN']}"}
    url = head.env["RAY_ADDRESS"] + path
    with contextlib.suppress(httpx.HTTPError):
        return httpx.get(url, headers=token, timeout=30, trust_env=False).raise_for_status().json()
    return None


def listed(head, kind):
    """Ray's `nodes` or `actors`, dead ones included."""
    return wait_until(lambda: ask(head, f"/api/v0/{kind}?detail=1"))["data"]["result"]["result"]


def workers(head):
    nodes = listed(head, "nodes")
    return [n["node_id"] for n in nodes if n["state"] == "ALIVE" and not n["is_head_node"]]


def kill_node(head, node_id):
    """With no notice, as when a spot instance is taken back."""
    [raylet] = [
        process
        for process in descendants(head.pid)
        if _command(process)[:1] and _command(process)[0].endswith("/raylet")
        if f"--node_id={node_id}" in _command(process)
    ]
    kill_tree(raylet.pid)


def _command(process):
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []


@contextlib.contextmanager
def autoscaling_head(most, version=2, env=()):
    """A head with no GPU that may add `most` workers of one logical GPU. They inherit its
    environment, loopback settings included, and end with it as its descendants."""
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    port, memory = free_port(), {"object_store_memory": 100_000_000}
    config = {
        "cluster_name": "test",
        "max_workers": most,
        "upscaling_speed": 100,
        "idle_timeout_minutes": 0.05,
        "provider": {
            "type": "external",
            "module": PROVIDER,
            "gcs_address": f"127.0.0.1:{port}",
            "head_node_id": FAKE_HEAD_NODE_ID,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {
                "resources": {"CPU": 1, "GPU": 1, **memory},
                "node_config": {},
                "min_workers": 0,
                "max_workers": most,
            },
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "file_mounts_sync_continuously": False,
        **{f"{role}setup_commands": [] for role in ("", "head_", "worker_")},
        **{f"{role}_start_ray_commands": [] for role in ("head", "worker")},
        "initialization_commands": [],
    }
    variables = {
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "AUTOSCALER_METRIC_PORT": str(free_port()),
        "RAY_enable_autoscaler_v2": str(int(version == 2)),
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cluster.json")
        path.write_text(json.dumps(config))
        options = (f"--autoscaling-config={path}", "--num-cpus=0", "--num-gpus=0")
        with job_head(*options, port=port, env=variables | dict(env)) as head:
            yield head
