"""A model's config as vLLM's engine arguments."""

import dataclasses
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollout.base.checks import BadValue, one_of
from rollout.config.generator import GeneratorConfig
from rollout.config.model import ModelConfig
from rollout.config.verifier import VerifierConfig
from rollout.errors import suggest
from rollout.models.machine import cpu_has_bfloat16, memory_share
from rollout.models.settings import longest_context, read_settings
from rollout.models.vllm.process import prepare_environment

_FIT_THE_CARD = -1
"""As `max_model_len`: the model's own context, or as much of it as the GPU's memory holds."""
_USUAL_MAX_LOGPROBS = 20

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

_ON_CPU: dict[str, Any] = {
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
    prepare_environment()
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
        "quantization": config.quantization,
        "trust_remote_code": config.trust_remote_code,
        "tensor_parallel_size": config.tensor_parallel,
        "language_model_only": True,
        "enable_prefix_caching": True,
        "disable_log_stats": True,
        "use_tqdm_on_load": False,
    }
    if isinstance(config, VerifierConfig):
        # By default, windowed and hybrid layers keep their state only where a prompt ends, and
        # the score of each earlier step would read its text again from the start.
        arguments["prefix_cache_retention_interval"] = None
    if isinstance(config, GeneratorConfig) and (config.logprobs or 0) > _USUAL_MAX_LOGPROBS:
        arguments["max_logprobs"] = config.logprobs
    arguments |= _for_cpu(config, folder) if on_cpu else _for_gpu(config)
    return arguments | config.engine_args


def _for_gpu(config: ModelConfig) -> dict[str, Any]:
    """vLLM knows the card, so it chooses the batch, the prefill budget and its share of memory."""
    arguments: dict[str, Any] = {
        "max_model_len": config.context_length or _FIT_THE_CARD,
        "max_num_seqs": config.max_requests,
        # Left to itself inside a placement group, vLLM asks Ray for GPUs that we already hold.
        "distributed_executor_backend": "mp" if config.tensor_parallel > 1 else "uni",
    }
    if config.shares_gpu:
        arguments["gpu_memory_utilization"] = memory_share(config)
    return arguments


def _for_cpu(config: ModelConfig, folder: Path) -> dict[str, Any]:
    longest = config.context_length or longest_context(folder) or 0
    arguments = _ON_CPU | {
        "max_model_len": config.context_length,
        "max_num_seqs": config.max_requests or 128,
        # Without chunked prefill, the longest prompt must fit one step.
        "max_num_batched_tokens": max(4096, longest),
    }
    if config.dtype == "auto":
        # Some quantised kernels take only 16-bit inputs.
        quantised = is_quantised(config, read_settings(folder))
        arguments["dtype"] = "bfloat16" if quantised or cpu_has_bfloat16() else "float32"
    return arguments
