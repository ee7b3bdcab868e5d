"""Puts a transformers model on the device, and within the memory, that its replica was given."""

import threading
from pathlib import Path
from typing import Any

import psutil
import torch
from transformers.utils import logging

from rollout.base.checks import BadValue
from rollout.config.model import ModelConfig
from rollout.errors import CannotLoad
from rollout.models.machine import cores, cpu_has_bfloat16, memory_share
from rollout.models.settings import longest_context, read_settings

_UNSTATED_CONTEXT = 2048
_CPU_CACHE_BYTES = 4 << 30
_LOADING = threading.Lock()
"""While transformers builds a model, it turns off weight tying and changes the default dtype for
the whole process. Two threads at once lose a tied head, or leave tying off for good."""


def pick_device(config: ModelConfig) -> torch.device:
    """CUDA only if the replica was given a GPU: Ray leaves other replicas' GPUs visible."""
    if config.gpus:
        if not torch.cuda.is_available():
            raise BadValue("gpus", "torch sees no GPU; install its CUDA build, or set this to 0")
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def pick_dtype(config: ModelConfig, folder: Path, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the hardware has it. A GPU keeps a float16 checkpoint as it is."""
    if config.dtype != "auto":
        dtype: torch.dtype = getattr(torch, config.dtype)
        return dtype
    if device.type == "cpu":
        return torch.bfloat16 if cpu_has_bfloat16() else torch.float32
    settings = read_settings(folder)
    if "float16" in (settings.get("dtype"), settings.get("torch_dtype")):
        return torch.float16
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float32  # Activations of a bfloat16 model can overflow float16.
    return torch.bfloat16


def context_length(config: ModelConfig, folder: Path) -> int:
    return config.context_length or longest_context(folder) or _UNSTATED_CONTEXT


def read_weights(model_class: Any, folder: Path, **options: Any) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that its checkpoint lacks."""
    with _LOADING:
        model, report = model_class.from_pretrained(folder, output_loading_info=True, **options)
    return model, sorted(report["missing_keys"])


def load_model(model_class: Any, config: ModelConfig, folder: Path, **options: Any) -> Any:
    """The model in `folder`, ready for inference. `options` go to `from_pretrained`.

    A checkpoint that lacks weights for the class is refused, as they would be left random.
    """
    device = pick_device(config)
    if device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(memory_share(config))
    else:
        torch.set_num_threads(cores())
    logging.disable_progress_bar()
    try:
        model, missing = read_weights(
            model_class,
            folder,
            dtype=pick_dtype(config, folder, device),
            device_map=device,
            trust_remote_code=config.trust_remote_code,
            **options,
        )
    except torch.OutOfMemoryError as error:
        cures = ["gpus=1"] if config.shares_gpu else ["engine=vllm with quantization=fp8"]
        raise CannotLoad(f"the GPU has too little memory for {config.model}", cures) from error
    except ValueError as error:
        cause = str(error).strip().partition("\n")[0]
        raise BadValue("model", f"transformers cannot load {config.model}: {cause}") from error
    if missing:
        cause = f"{config.model} has no weights for {', '.join(missing[:3])}"
        raise BadValue("model", f"{cause}, so it is not a {type(model).__name__}")
    return model.eval().requires_grad_(False)


def cache_bytes(config: ModelConfig, device: torch.device) -> int:
    """Memory for keys and values, once the weights are loaded. The rest is left for activations."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info()
        ours = total * memory_share(config) - torch.cuda.memory_reserved()
        return int(0.7 * max(min(free, ours), 0))
    return int(min(_CPU_CACHE_BYTES, psutil.virtual_memory().available // 4))
