"""Starts vLLM's async engine from a model's config, watches it, and ends it."""

import asyncio
import dataclasses
import itertools
import os
import socket
import typing
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rollout.config.fields import BadValue, one_of
from rollout.config.model import ModelConfig
from rollout.errors import EngineDied, RequestError, suggest
from rollout.models.guard import Guard
from rollout.models.machine import cores, cpu_has_bfloat16, memory_share
from rollout.models.settings import longest_context, read_settings
from rollout.serving import Capacity

_OUR_KEYS = {
    "model": "model",
    "revision": "revision",
    "dtype": "dtype",
    "max_model_len": "context_length",
    "quantization": "quantization",
    "trust_remote_code": "trust_remote_code",
    "tensor_parallel_size": "tensor_parallel",
    "data_parallel_size": "max_replicas",
    "model_weights": "weights",
}
_FIXED = {
    *("tokenizer", "tokenizer_revision", "skip_tokenizer_init", "runner", "seed", "nnodes"),
    *("distributed_executor_backend", "pipeline_parallel_size", "logprobs_mode"),
    *("generation_config", "override_generation_config"),
}
"""A replica depends on the values that these have."""

_ON_CPU = {
    "enforce_eager": True,
    "block_size": 32,  # The default of 128 hides short shared prefixes.
    "enable_chunked_prefill": False,  # With it, a seeded request crashes the engine.
}


def check_engine_args(config: ModelConfig) -> None:
    """Refuse arguments that vLLM would refuse, or that are not the user's to set."""
    if not config.engine_args:
        return
    for name in config.engine_args:
        if name in _OUR_KEYS:
            raise BadValue(f"engine_args.{name}", f'set the key "{_OUR_KEYS[name]}" instead')
        if name in _FIXED:
            raise BadValue(f"engine_args.{name}", "Rollout sets this itself; leave it out")
    _prepare_environment()
    from vllm import AsyncEngineArgs

    types = {field.name: field.type for field in dataclasses.fields(AsyncEngineArgs)}
    for name, value in config.engine_args.items():
        if name not in types:
            hint = suggest(name, types)
            hint = hint if hint.endswith("?") else "see `vllm serve --help=all`"
            raise BadValue(f"engine_args.{name}", f"vLLM has no such argument; {hint}")
        _check_type(name, value, types[name])


def _check_type(name: str, value: Any, annotation: Any) -> None:
    """Checks choices, numbers and flags. vLLM checks its richer types as it starts."""
    if typing.get_origin(annotation) is typing.Literal:
        one_of(f"engine_args.{name}", str(value), list(map(str, typing.get_args(annotation))))
    kinds = set(typing.get_args(annotation) or [annotation])
    if kinds <= {bool, int, float, type(None)}:
        allowed = kinds | {int} if float in kinds else kinds
        if value is not None and type(value) not in allowed:
            wanted = " or ".join(sorted(kind.__name__ for kind in kinds - {type(None)}))
            raise BadValue(f"engine_args.{name}", f"must be {wanted}, not {value!r}")


def is_quantised(config: ModelConfig, settings: Mapping[str, Any]) -> bool:
    """By the config's key, or already in the checkpoint whose config.json holds `settings`."""
    return bool(config.quantization or settings.get("quantization_config"))


def engine_arguments(config: ModelConfig, folder: Path, on_cpu: bool) -> dict[str, Any]:
    """The fields of `AsyncEngineArgs`."""
    arguments: dict[str, Any] = {
        "model": str(folder),
        "dtype": config.dtype,
        "max_model_len": config.context_length,
        "quantization": config.quantization,
        "trust_remote_code": config.trust_remote_code,
        "tensor_parallel_size": config.tensor_parallel,
        # Left to itself inside a placement group, vLLM asks Ray for GPUs that we already hold.
        "distributed_executor_backend": "mp" if config.tensor_parallel > 1 else "uni",
        "enable_prefix_caching": True,
        "disable_log_stats": True,
        "use_tqdm_on_load": False,
        "max_num_seqs": config.max_requests or (128 if on_cpu else 512),
    }
    if on_cpu:
        # Without chunked prefill, the longest prompt must fit one step.
        longest = config.context_length or longest_context(folder) or 0
        arguments |= _ON_CPU | {"max_num_batched_tokens": max(4096, longest)}
        if config.dtype == "auto":
            # Some quantised kernels take only 16-bit inputs.
            quantised = is_quantised(config, read_settings(folder))
            arguments["dtype"] = "bfloat16" if quantised or cpu_has_bfloat16() else "float32"
        del arguments["distributed_executor_backend"]
    else:
        arguments["gpu_memory_utilization"] = memory_share(config)
    return arguments | config.engine_args


def _prepare_environment() -> None:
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
    _prepare_environment()
    from vllm.platforms import current_platform

    if on_cpu := bool(current_platform.is_cpu()):
        os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "4")
        os.environ.setdefault("VLLM_CPU_NUM_OF_RESERVED_CPU", "0")
        os.environ["OMP_NUM_THREADS"] = str(cores())
    return on_cpu


class Vllm:
    """One `AsyncLLM`. `overrides` are further fields of `AsyncEngineArgs`, such as `runner`."""

    def __init__(self, config: ModelConfig, folder: Path, **overrides: Any) -> None:
        check_engine_args(config)
        on_cpu = prepare_process()
        from vllm import AsyncEngineArgs
        from vllm.v1.engine.async_llm import AsyncLLM

        if not on_cpu and not config.gpus:
            raise BadValue("gpus", 'this vLLM needs a GPU; on a CPU, set engine to "transformers"')
        self._counter = _token_counter()
        self._names = map(str, itertools.count())
        self._guard = Guard()
        try:
            with self._guard.adopting():
                arguments = AsyncEngineArgs(**engine_arguments(config, folder, on_cpu) | overrides)
                self.llm = AsyncLLM.from_engine_args(arguments, stat_loggers=[self._counter])
        except BaseException as error:
            self._guard.close()
            if isinstance(error, ValueError):
                cause = " ".join(str(error).split())
                raise BadValue("model", f"vLLM cannot start {config.model}: {cause}") from error
            raise
        started = self.llm.vllm_config
        self.context_length: int = started.model_config.max_model_len
        self.capacity = Capacity(
            started.scheduler_config.max_num_seqs, started.cache_config.kv_cache_size_tokens or None
        )

    @property
    def generated(self) -> int:
        return int(self._counter.generated)

    @property
    def progress(self) -> int:
        return int(self._counter.tokens)

    @property
    def children(self) -> list[int]:
        """The ids of the engine's processes."""
        return self._guard.children

    async def generate(self, ids: Sequence[int], **sampling: Any) -> Any:
        """The final `RequestOutput`. `sampling` holds fields of `SamplingParams`."""
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        for _ in range(3):
            try:
                params = SamplingParams(output_kind=RequestOutputKind.FINAL_ONLY, **sampling)
            except Exception as error:
                raise RequestError(f"vLLM refused the sampling settings: {error}") from error
            prompt = {"type": "token", "prompt_token_ids": list(ids)}
            output = await self._last(self.llm.generate(prompt, params, next(self._names)))
            if (reason := output.outputs[0].finish_reason) in ("stop", "length"):
                return output
        raise RuntimeError(f'vLLM ended the request three times with "{reason}"')

    async def encode(self, ids: Sequence[int], params: Any) -> Any:
        """The final `PoolingRequestOutput`, for `PoolingParams`."""
        prompt = {"type": "token", "prompt_token_ids": list(ids)}
        return await self._last(self.llm.encode(prompt, params, next(self._names)))

    async def close(self) -> None:
        # Its finalizer would shut down again, and fail loudly while the interpreter exits.
        shutdown, self.llm.shutdown = self.llm.shutdown, lambda: None
        try:
            await asyncio.to_thread(shutdown)
        finally:
            await asyncio.to_thread(self._guard.close)

    async def _last(self, outputs: AsyncIterator[Any]) -> Any:
        from vllm.exceptions import VLLMValidationError
        from vllm.v1.engine.exceptions import EngineDeadError

        try:
            return [output async for output in outputs][-1]
        except Exception as error:
            if isinstance(error, EngineDeadError) or self.llm.errored:
                raise EngineDied("vLLM's engine process died; its log has the cause") from error
            if isinstance(error, ValueError | VLLMValidationError):
                raise RequestError(f"vLLM refused the request: {error}") from error
            raise


def _token_counter() -> Any:
    """A statistics logger. It hears of every step, so requests need not stream their tokens."""
    from vllm.v1.metrics.loggers import StatLoggerBase

    class TokenCounter(StatLoggerBase):  # type: ignore[misc]
        tokens = generated = 0

        def __init__(self, vllm_config: Any, engine_index: int = 0) -> None:
            pass

        def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
            if step := iteration_stats:
                TokenCounter.tokens += step.num_prompt_tokens + step.num_generation_tokens
                TokenCounter.generated += step.num_generation_tokens

        def log_engine_initialized(self) -> None:
            pass

    return TokenCounter
