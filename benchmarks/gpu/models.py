"""Writes Qwen3 models with random weights, which cost what real ones do and write noise.

The first channel of the residual stream holds a large constant that no layer reads or changes. The
output layer reads it, so its first column sets the odds of each token, whatever the context. At
temperature 1 a generator's steps have about 40 tokens and its solutions 400. At temperature 2 its
solutions have about 2,700. A verifier answers + or -, and the other channels decide which.
"""

import json
import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer

from benchmarks.gpu.shapes import Shape
from benchmarks.gpu.vocabulary import (
    END,
    SEPARATOR,
    STEP_TOKENS,
    WORDS,
    build_tokenizer,
    save_tokenizer,
)

SOLUTION_TOKENS = 400
_CONSTANT = 1024.0
_NEVER = -60.0
_QUERY_GAIN = 3.0
"""It sharpens attention. Even attention would give all texts nearly one score."""


def write_model(folder: Path, shape: Shape, role: str) -> None:
    folder.mkdir(parents=True)
    save_tokenizer(folder)
    write_config(folder, shape)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        weights = _ends(shape, role)
        for layer in range(shape.layers):
            weights |= {f"model.layers.{layer}.{k}": part for k, part in _layer(shape).items()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def write_config(folder: Path, shape: Shape) -> None:
    """For the tokenizer that the folder has."""
    config = {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.feed_forward,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.key_value_heads,
        "head_dim": shape.head,
        "hidden_act": "silu",
        "max_position_embeddings": 40_960,
        "rope_theta": 1e6,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "eos_token_id": Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id(END),
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def _ends(shape: Shape, role: str) -> dict[str, torch.Tensor]:
    embedding = torch.randn(shape.vocabulary, shape.hidden)
    embedding[:, 0] = _CONSTANT
    norm = _norm(shape)
    norm[0] = 1  # The constant leaves it as the root of the hidden size.
    output = _matrix(shape.vocabulary, shape.hidden, gain=0.1 if role == "generator" else 1.0)
    output[:, 0] = _logits(shape, role) / math.sqrt(shape.hidden)
    return _stored({"model.embed_tokens": embedding, "model.norm": norm, "lm_head": output})


def _logits(shape: Shape, role: str) -> torch.Tensor:
    tokenizer = build_tokenizer()

    def ids(text: str) -> list[int]:
        return tokenizer.encode(text).ids

    logits = torch.full((shape.vocabulary,), _NEVER)
    if role == "generator":
        logits[ids("".join(WORDS))] = 0
        logits[ids(SEPARATOR)] = math.log(len(WORDS) / STEP_TOKENS)
        logits[ids(END)] = math.log(len(WORDS) / SOLUTION_TOKENS)
    else:
        logits[ids("+-")] = 0
    return logits


def _layer(shape: Shape) -> dict[str, torch.Tensor]:
    queries, keys = shape.heads * shape.head, shape.key_value_heads * shape.head
    # The constant keeps the norms from bounding the other channels, so the updates must be small.
    update = 1 / math.sqrt(shape.layers)
    parts = {
        "input_layernorm": _norm(shape),
        "self_attn.q_proj": _matrix(queries, shape.hidden),
        "self_attn.k_proj": _matrix(keys, shape.hidden),
        "self_attn.v_proj": _matrix(keys, shape.hidden),
        "self_attn.q_norm": torch.full((shape.head,), _QUERY_GAIN),
        "self_attn.k_norm": torch.ones(shape.head),
        "self_attn.o_proj": _matrix(shape.hidden, queries, gain=update),
        "post_attention_layernorm": _norm(shape),
        "mlp.gate_proj": _matrix(shape.feed_forward, shape.hidden),
        "mlp.up_proj": _matrix(shape.feed_forward, shape.hidden),
        "mlp.down_proj": _matrix(shape.hidden, shape.feed_forward, gain=update / 2),
    }
    parts["self_attn.o_proj"][0] = parts["mlp.down_proj"][0] = 0
    return _stored(parts)


def _norm(shape: Shape) -> torch.Tensor:
    """It hides the constant, and gives the other channels back their size."""
    weight = torch.full((shape.hidden,), _CONSTANT / math.sqrt(shape.hidden))
    weight[0] = 0
    return weight


def _matrix(rows: int, columns: int, gain: float = 1.0) -> torch.Tensor:
    return torch.randn(rows, columns) * (gain / math.sqrt(columns))


def _stored(parts: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {f"{name}.weight": part.bfloat16().cpu() for name, part in parts.items()}
