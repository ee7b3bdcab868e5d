"""Starts vLLM with the best speculative decoding that it accepts for a model."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollout.config.generator import GeneratorConfig
from rollout.config.model import ModelConfig
from rollout.errors import EngineError
from rollout.models.settings import read_settings

log = logging.getLogger("rollout")

_DRAFTS = [(1, 64, 3), (65, 128, 2), (129, 256, 1), (257, 1 << 20, 0)]
"""The smallest batch, the largest, and the drafts for each request. Drafts are nearly free only
while a step is bound by memory, which is up to a few hundred tokens on an H100."""


def start_speculating(
    config: ModelConfig, folder: Path, start: Callable[[dict[str, Any]], None]
) -> None:
    """Call `start` with further engine arguments until it succeeds. The last try has none."""
    for method in methods(config, folder):
        try:
            return start({"speculative_config": speculative_config(method)})
        except EngineError as error:
            log.warning("%s goes without %s speculation: %s", config.model, method, error)
    return start({})


def methods(config: ModelConfig, folder: Path) -> list[str]:
    """The best first. A `speculative_config` in `engine_args` is used as it is."""
    if not isinstance(config, GeneratorConfig) or not config.speculation:
        return []
    if "speculative_config" in config.engine_args:
        return []
    if config.min_p:  # vLLM 0.32 would start, and then refuse every request.
        log.warning("%s goes without speculation, because min_p is set", config.model)
        return []
    return ["mtp", "suffix"] if _has_mtp_head(folder) else ["suffix"]


def speculative_config(method: str) -> dict[str, Any]:
    return {
        "method": method,
        "num_speculative_tokens": max(drafts for _, _, drafts in _DRAFTS),
        "num_speculative_tokens_per_batch_size": list(_DRAFTS),
    }


def _has_mtp_head(folder: Path) -> bool:
    """By its weights: a fine-tuned checkpoint often keeps only the head's settings."""
    settings = read_settings(folder)
    settings = settings | (settings.get("text_config") or {})
    names = _weight_names(folder)
    if any("mtp" in name for name in names):
        return True
    # DeepSeek and GLM store it as one more layer.
    extra_layer = f"layers.{settings.get('num_hidden_layers')}."
    declared = settings.get("num_nextn_predict_layers") or settings.get("num_mtp_modules")
    return bool(declared) and any(extra_layer in name for name in names)


def _weight_names(folder: Path) -> list[str]:
    from safetensors import safe_open

    names: list[str] = []
    for path in folder.glob("*.safetensors"):
        with safe_open(path, framework="numpy") as weights:
            names += weights.keys()
    return names
