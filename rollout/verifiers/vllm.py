"""Starts a reward model on vLLM, with its prefix cache on."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rollout.base.checks import BadValue
from rollout.config.verifier import VerifierConfig
from rollout.models.files import fetch
from rollout.models.resolve import in_section
from rollout.models.vllm import Vllm, is_quantised, prepare_process
from rollout.verifiers.formats.format import Format, Head
from rollout.verifiers.scoring import ModelVerifier, load_format
from rollout.verifiers.vllm_reader import LabelReadout, PooledReadout, Readout, VllmReader

_POOLED = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
"""Model types that vLLM pools with its prefix cache on, and their architectures' names."""

_SMALL_BLOCK = 16
"""Tokens in a block of the cache. It is the least that vLLM's GPU kernels take."""
_BLOCK_ARGUMENTS = {"block_size", "kv_cache_dtype", "attention_backend", "attention_config"}

_HEAD_WEIGHTS = {
    "sequence": ("score.weight",),
    "token_classifier": ("score.weight", "score.bias"),
    "qwen_prm": ("score.0.weight", "score.0.bias", "score.2.weight", "score.2.bias"),
}
_OUTPUT_LAYERS = {"lm_head", "embed_out", "output", "output_layer"}


def has_route(head: Head, settings: Mapping[str, Any]) -> bool:
    return head == "tokens" or (head != "skywork_prm" and settings.get("model_type") in _POOLED)


def build(config: VerifierConfig, folder: Path | None = None) -> ModelVerifier:
    with in_section("verifier"):
        folder = folder or fetch(config)
        format = load_format(config, folder)
        labels = format.labels if format.head == "tokens" else None
        _check_head(format, folder)
        engine = Vllm(config, folder, **_arguments(format), **_block_size(format))
    readout: Readout
    if labels is None:
        readout, window = PooledReadout(engine, _task(format)), engine.context_length
    else:
        readout = LabelReadout(engine, labels, allow_pass=not format.least_probability)
        # It generates one token, which needs a place in the context.
        window = engine.context_length - 1
    return ModelVerifier(format, VllmReader(engine, readout), window)


def _check_head(format: Format, folder: Path) -> None:
    """vLLM would start without the head's weights, and score with whatever the memory held."""
    names = set(_weight_names(folder))
    missing = [name for name in _HEAD_WEIGHTS.get(format.head, ()) if name not in names]
    untied = format.head == "tokens" and format.settings.get("tie_word_embeddings") is False
    if untied and all(_OUTPUT_LAYERS.isdisjoint(name.split(".")) for name in names):
        missing.append("lm_head.weight")
    if missing:
        raise BadValue("model", f"{format.config.model} has no weights for {', '.join(missing)}")


def _weight_names(folder: Path) -> Iterator[str]:
    import torch
    from safetensors import safe_open

    for path in (paths := list(folder.glob("*.safetensors"))):
        with safe_open(path, framework="pt") as file:
            yield from file.keys()
    for path in () if paths else folder.glob("pytorch_model*.bin"):
        yield from torch.load(path, map_location="meta", weights_only=True)


def _task(format: Format) -> str:
    every_token = format.head == "qwen_prm" or format.config.level == "step"
    return "token_classify" if every_token else "classify"


def _block_size(format: Format) -> dict[str, int]:
    """A step's score computes the rest of its parent's last block again, so small blocks pay.

    Other kinds of attention, and kernels that the user chose, may need vLLM's own choice.
    """
    on_cpu = prepare_process()
    is_plain = format.settings.get("model_type") in _POOLED
    if on_cpu or not is_plain or _BLOCK_ARGUMENTS & set(format.config.engine_args):
        return {}
    return {"block_size": _SMALL_BLOCK}


def _arguments(format: Format) -> dict[str, Any]:
    overrides = dict(format.config.engine_args.get("hf_overrides", {}))
    if format.head == "tokens":
        # bfloat16 logits are so coarse that many solutions would tie. vLLM cannot widen an output
        # layer that is quantised, and its pooling heads are float32 already.
        if not is_quantised(format.config, format.settings):
            overrides.setdefault("head_dtype", "float32")
        return {"runner": "generate", "hf_overrides": overrides}
    from vllm.config import PoolerConfig

    architecture = f"{_POOLED[format.settings['model_type']]}ForSequenceClassification"
    if format.head == "qwen_prm":
        architecture = "Qwen2ForProcessRewardModel"
    # The Qwen PRM's default, pooling at every tag, would turn the prefix cache off.
    pooler = PoolerConfig(task=_task(format), seq_pooling_type="LAST", tok_pooling_type="ALL")
    overrides["architectures"] = [architecture]
    return {"runner": "pooling", "pooler_config": pooler, "hf_overrides": overrides}
