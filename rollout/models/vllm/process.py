"""The environment that vLLM reads as it starts."""

import os
import socket

from rollout.models.machine import cores


def prepare_environment() -> None:
    loopback = socket.if_indextoname(1)
    defaults = {
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "VLLM_LOGGING_LEVEL": "WARNING",
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # A fork would copy our threads' locks.
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def prepare_process() -> bool:
    """Set the variables that vLLM reads as it starts. True if it is a build for the CPU."""
    prepare_environment()
    from vllm.platforms import current_platform

    if on_cpu := bool(current_platform.is_cpu()):
        os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "4")
        os.environ.setdefault("VLLM_CPU_NUM_OF_RESERVED_CPU", "0")
        os.environ["OMP_NUM_THREADS"] = str(cores())
    elif os.environ.get("OMP_NUM_THREADS") == "1":
        del os.environ["OMP_NUM_THREADS"]  # Ray sets it, and the weights would load on one thread.
    return on_cpu
