"""Which nodes a cluster's autoscaler may add. Ray has no API for it, so this reads its config."""

from collections.abc import Mapping
from typing import Any

import psutil
import yaml

from rollout_actors.cluster import ray_private

MOST_NODES = 4096


def possible_nodes(session: str) -> list[int] | None:
    """The GPUs of each node at full size. Call it on the head, where the config is from the start.

    Empty for a cluster of fixed size; None if something unknown scales it.
    """
    try:
        monitor = ray_private.find_monitor(session)
        if monitor is None:  # KubeRay runs it in another container.
            return nodes_of(ray_private.kuberay_autoscaling_config())
        if path := ray_private.autoscaling_file(monitor):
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
