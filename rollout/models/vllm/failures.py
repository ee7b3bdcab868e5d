"""Why vLLM's engine process ended, and what cures it.

The process tells its parent only that it failed, so the cause is read from its standard error.
"""

import re
from pathlib import Path
from typing import NamedTuple

from rollout.config.model import ModelConfig
from rollout.errors import CannotLoad, EngineDied, EngineError
from rollout.models.machine import memory_share
from rollout.models.settings import read_settings
from rollout.models.vllm.arguments import is_quantised

_EXCEPTION = re.compile(r"\b\w*(?:Error|Exception): .+")
_POINTS_ELSEWHERE = re.compile(r"root cause|EngineDeadError|KeyboardInterrupt")
_FIRST_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z])")
_LONGEST_QUOTE = 300

_STATE_BLOCKS = re.compile(r"exceeds available Mamba cache blocks \((\d+)\)")
_LONGEST_THAT_FITS = re.compile(r"the estimated maximum model length is (\d+)")
_NO_MEMORY = re.compile(
    r"out of memory|No available memory for the cache blocks|Cannot auto-fit max_model_len"
)
_TAKEN = re.compile(r"Free memory on device|Error in memory profiling")
_IN_USE = re.compile(
    r"""
    total\ capacity\ of\ (?P<total>[\d.]+)\ GiB .*     # total capacity of 79.10 GiB of which ...
    allocated\ memory\ (?P<own>[\d.]+)\ (?P<unit>\w+)  # Of the allocated memory 4.20 GiB is ...
    """,
    re.VERBOSE,
)
_DRIVER = re.compile(
    r"driver on your system is too old|driver version is insufficient|Found no NVIDIA driver"
    r"|unsupported toolchain|unsupported display driver"
)
_KNOWN = (_STATE_BLOCKS, _LONGEST_THAT_FITS, _NO_MEMORY, _TAKEN, _DRIVER)


class Cause(NamedTuple):
    line: str
    """The exception that ended the process, as it was printed."""

    @classmethod
    def find(cls, log: str, error: BaseException) -> "Cause":
        """In the engine's `log`, or else the `error` that its parent got."""
        lines = [line for line in _EXCEPTION.findall(log) if not _POINTS_ELSEWHERE.search(line)]
        known = [line for line in lines if any(pattern.search(line) for pattern in _KNOWN)]
        own = " ".join(f"{type(error).__name__}: {error}".split())
        return cls((known or lines or [own])[-1])

    @property
    def largest_batch(self) -> int | None:
        """A hybrid model's cache has a block of state for each request, and may have too few."""
        found = _STATE_BLOCKS.search(self.line)
        return int(found[1]) if found else None

    def at_start(self, config: ModelConfig, folder: Path) -> EngineError:
        model = config.model
        said = self._quote
        if batch := self.largest_batch:
            cause = f"the GPU has room for only {batch} requests of {model} at once {said}"
            return CannotLoad(cause, [f"max_requests={with_margin(batch)}"])
        if found := _LONGEST_THAT_FITS.search(self.line):
            longest = int(found[1])
            cause = f"the GPU holds a context of only {longest:,} tokens of {model} {said}"
            shorter = f"context_length={with_margin(longest)}"
            return CannotLoad(cause, [shorter, *more_memory(config, folder)])
        if _TAKEN.search(self.line) or (self._held_little and not config.shares_gpu):
            return EngineError(f"another process is using the GPU's memory {said}; end it")
        if _NO_MEMORY.search(self.line):
            where = "its share of the GPU" if config.shares_gpu else "the GPU"
            cause = f"{where} has too little memory for {model} {said}"
            return CannotLoad(cause, more_memory(config, folder))
        if _DRIVER.search(self.line):
            cause = f"the node's NVIDIA driver cannot run the CUDA that vLLM is built on {said}"
            return CannotLoad(f"{cause}; install a newer driver, or use a newer machine image")
        return EngineError(f"vLLM cannot start {model}: {self.line}")

    def while_serving(self, config: ModelConfig, batch: int) -> EngineDied:
        if _NO_MEMORY.search(self.line):
            smaller_cache = f"engine_args.gpu_memory_utilization={0.9 * memory_share(config):.2f}"
            cures = [f"max_requests={max(batch // 2, 1)}", smaller_cache]
            return EngineDied(f"vLLM ran out of GPU memory {self._quote}", cures)
        return EngineDied(f"vLLM's engine process died: {self.line}")

    @property
    def _held_little(self) -> bool:
        """Whether torch ran out of memory while it had under half of the GPU's."""
        if found := _IN_USE.search(self.line):
            own_gib = float(found["own"]) if found["unit"] == "GiB" else 0.0
            return own_gib < float(found["total"]) / 2
        return False

    @property
    def _quote(self) -> str:
        """The rest of vLLM's message is advice in terms of its own arguments."""
        return f"({_FIRST_SENTENCE.split(self.line)[0][:_LONGEST_QUOTE].rstrip('.')})"


def with_margin(size: int) -> int:
    """vLLM measures its memory again after warming up, and at each start, and may find less."""
    return max(size * 9 // 10, 1)


def more_memory(config: ModelConfig, folder: Path) -> list[str]:
    """Settings that leave a model more room."""
    cures = [] if is_quantised(config, read_settings(folder)) else ["quantization=fp8"]
    if config.shares_gpu:
        return ["gpus=1", *cures]
    return [*cures, f"tensor_parallel={2 * config.tensor_parallel}"]
