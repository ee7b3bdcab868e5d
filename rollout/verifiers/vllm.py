"""Scoring on vLLM. Each score is one request that ends at its position, so it uses the cache.

To return every position at once, vLLM would have to skip its prefix cache.
"""

import asyncio
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy import logaddexp

from rollout.base.checks import BadValue
from rollout.config.verifier import VerifierConfig
from rollout.models.files import fetch
from rollout.models.resolve import in_section
from rollout.models.vllm import Vllm, is_quantised
from rollout.serving import Capacity
from rollout.verifiers.formats.format import Format, Head, Ids, Labels
from rollout.verifiers.scoring import Logits, ModelVerifier, Prediction, Text, load_format

_POOLED = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
"""Model types that vLLM pools with its prefix cache on, and their architectures' names."""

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
        engine = Vllm(config, folder, **_arguments(format))
    reader = VllmReader(engine, labels, _task(format.head))
    # A read-out generates one token, which needs a place in the context.
    reserved = 0 if labels is None else 1
    return ModelVerifier(format, reader, engine.context_length - reserved)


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


def _task(head: Head) -> str:
    return "token_classify" if head == "qwen_prm" else "classify"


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
    pooler = PoolerConfig(task=_task(format.head), seq_pooling_type="LAST", tok_pooling_type="ALL")
    overrides["architectures"] = [architecture]
    return {"runner": "pooling", "pooler_config": pooler, "hf_overrides": overrides}


class VllmReader:
    def __init__(self, engine: Vllm, labels: Labels | None, task: str) -> None:
        self._engine = engine
        self._labels = labels
        self._task = task

    @property
    def capacity(self) -> Capacity:
        return self._engine.capacity

    @property
    def progress(self) -> int:
        return self._engine.progress

    async def run(self, request: Sequence[Text]) -> list[Logits]:
        *earlier, longest = [(text.ids, place) for text in request for place in text.reads]
        # The longest goes first, and leaves in the cache nearly all that the others need.
        last = await self._read(*longest)
        results = iter([*await asyncio.gather(*(self._read(*read) for read in earlier)), last])
        return [_joined([next(results) for _ in text.reads]) for text in request]

    async def close(self) -> None:
        await self._engine.close()

    async def _read(self, ids: Ids, place: int) -> Logits:
        ids = ids[: place + 1]
        return await (self._predict(ids, self._labels) if self._labels else self._pool(ids))

    async def _predict(self, ids: Ids, labels: Labels) -> Logits:
        wanted = [*labels.good, *labels.bad]
        output = await self._engine.generate(
            ids, max_tokens=1, temperature=0.0, detokenize=False, logprob_token_ids=wanted
        )
        found = output.outputs[0].logprobs[0]
        good, bad = (logaddexp.reduce([found[token].logprob for token in side]) for side in labels)
        # The log-probabilities are over the whole vocabulary, and the token is the greedy one.
        prediction = Prediction(math.exp(good) + math.exp(bad), output.outputs[0].token_ids[0])
        return Logits([float(good - bad)], _computed(ids, output), [prediction])

    async def _pool(self, ids: Ids) -> Logits:
        from vllm import PoolingParams

        params = PoolingParams(
            task=self._task, use_activation=False, skip_reading_prefix_cache=False
        )
        output = await self._engine.encode(ids, params)
        # Token pooling leaves out the cached positions, but the last one is always computed.
        data = output.outputs.data
        *bad, good = data.reshape(-1, data.shape[-1])[-1].tolist()
        return Logits([good - sum(bad)], _computed(ids, output))


def _computed(ids: Ids, output: Any) -> int:
    return len(ids) - int(output.num_cached_tokens or 0)


def _joined(reads: Sequence[Logits]) -> Logits:
    return Logits(
        [value for read in reads for value in read.values],
        sum(read.computed for read in reads),
        [prediction for read in reads for prediction in read.predictions],
    )
