"""Workers on one machine meet through a file: torch's TCP store would listen on every address."""

import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from ray.train.torch import TorchConfig, get_device

from rollout_actors.cluster.ray_private import run_on_workers


@dataclass
class OneMachine(TorchConfig):
    """`init_method` is the file's address, and `backend` must be given."""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, group: Any, config: OneMachine) -> None:
        run_on_workers(group, _join, config)


def _join(config: OneMachine, rank: int, size: int) -> None:
    import torch.distributed

    for name, value in {"RANK": rank, "WORLD_SIZE": size}.items():
        os.environ[name] = os.environ[f"LOCAL_{name}"] = str(value)
    os.environ["ACCELERATE_TORCH_DEVICE"] = str(get_device())
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))
    timeout = timedelta(seconds=config.timeout_s)
    torch.distributed.init_process_group(config.backend, config.init_method, timeout, size, rank)
