"""Roughly how much GPU memory a model needs, from its config alone."""

from collections.abc import Mapping
from typing import Any

from rollout.config.model import ModelConfig
from rollout.models.resolve import settings_folder
from rollout.models.settings import read_settings

_ACTIVATION_BYTES = 3 << 30
_CACHED_TOKENS = 16_384
_EXPERT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts")


def memory_needed(config: ModelConfig) -> float:
    """Bytes for its weights, a batch's activations and a small cache. It fetches no weights."""
    settings = read_settings(settings_folder(config))
    shape = settings.get("text_config") or settings
    hidden = shape.get("hidden_size") or shape.get("n_embd") or 0
    layers = shape.get("num_hidden_layers") or shape.get("n_layer") or 0
    heads = shape.get("num_attention_heads") or shape.get("n_head") or 1
    head = shape.get("head_dim") or hidden // heads
    key_width = head * (shape.get("num_key_value_heads") or heads)

    attention = 2 * hidden * (head * heads + key_width)
    inner = shape.get("moe_intermediate_size") or shape.get("intermediate_size") or 4 * hidden
    experts = next((shape[key] for key in _EXPERT_KEYS if shape.get(key)), 1)
    embeddings = hidden * shape.get("vocab_size", 0)
    if not shape.get("tie_word_embeddings", settings.get("tie_word_embeddings")):
        embeddings *= 2

    width = 4 if config.dtype == "float32" else 2
    in_layers = layers * (attention + 3 * hidden * inner * experts)
    weights = in_layers * (_quantised_bytes(config, settings) or width) + embeddings * width
    cache = _CACHED_TOKENS * layers * 2 * key_width * width
    return float(weights + cache + _ACTIVATION_BYTES)


def _quantised_bytes(config: ModelConfig, settings: Mapping[str, Any]) -> float | None:
    """For each weight. Where the method does not say, the larger of the usual sizes."""
    quantisation = settings.get("quantization_config") or {}
    method = config.quantization or quantisation.get("quant_method")
    if not method:
        return None
    return float(quantisation.get("bits") or (4 if "fp4" in method else 8)) / 8
