"""What its machine offers a replica."""

import math
import os
from pathlib import Path

import psutil

from rollout.config.model import ModelConfig

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def memory_share(config: ModelConfig) -> float:
    """The fraction of a GPU's memory to use. Ray's fractions limit nothing by themselves."""
    return 0.9 * min(config.gpus or 1.0, 1.0)


def cores() -> int:
    """Threads for a model on the CPU. OMP_NUM_THREADS counts unless it is 1, which Ray sets."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 1:
        return int(asked)
    limits = [max(psutil.cpu_count(logical=False) or 1, min(os.cpu_count() or 1, 2))]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    if _CPU_QUOTA.exists():
        quota, period = _CPU_QUOTA.read_text().split()
        if quota != "max":
            limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def cpu_has_bfloat16() -> bool:
    """Without such instructions it is emulated, and several times slower than float32."""
    import torch

    return bool(torch.cpu._is_avx512_bf16_supported())


def has_cuda() -> bool:
    import torch

    return bool(torch.cuda.is_available())
