"""Which nodes a cluster's autoscaler may add. Ray has no API for it, so this reads its config."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
import yaml

MOST_NODES = 4096
_CONFIG_FLAG = "--autoscaling-config="


def possible_nodes(session: str) -> list[int] | None:
    """The GPUs of each node at full size. Call it on the head, where the config is from the start.

    Empty for a cluster of fixed size; None if something unknown scales it.
    """
    try:
        monitor = _monitor(session)
        if monitor is None:  # KubeRay runs it in another container.
            return _on_kuberay(os.environ["RAY_CLUSTER_NAME"], os.environ["RAY_CLUSTER_NAMESPACE"])
        for word in monitor.cmdline():
            if word.startswith(_CONFIG_FLAG):
                path = Path(monitor.cwd(), os.path.expanduser(word.removeprefix(_CONFIG_FLAG)))
                return nodes_of(yaml.safe_load(path.read_bytes()))
    except (OSError, KeyError, psutil.Error):
        return None
    return []


def nodes_of(config: Mapping[str, Any]) -> list[int]:
    """For an autoscaling config: the head, and then the largest workers that it allows."""
    kinds, most = config["available_node_types"], min(config["max_workers"], MOST_NODES)
    gpus = {name: int(kind.get("resources", {}).get("GPU", 0)) for name, kind in kinds.items()}
    head = config["head_node_type"]
    workers = [
        gpus[name]
        for name, kind in kinds.items()
        for _ in range(min(kind.get("max_workers", 0 if name == head else most), most))
    ]
    return [gpus[head], *sorted(workers, reverse=True)[:most]]


def _monitor(session: str) -> psutil.Process | None:
    """The process in which Ray runs either version of its autoscaler, or merely watches."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        is_monitor = any("/autoscaler/" in word and word.endswith("/monitor.py") for word in words)
        if is_monitor and any(session in word for word in words):
            return process
    return None


def _on_kuberay(name: str, namespace: str) -> list[int]:
    """KubeRay lets the head's service account read its own RayCluster, for the autoscaler."""
    from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer

    return nodes_of(AutoscalingConfigProducer(name, namespace)())
