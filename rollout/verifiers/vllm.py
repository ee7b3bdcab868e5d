"""Scoring on vLLM. Each score is one request that ends at its position, so it uses the cache.

vLLM's routes that return every position at once skip the prefix cache, and none of them is used.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from numpy import logaddexp

from rollout.config.verifier import VerifierConfig
from rollout.models.files import fetch
from rollout.models.resolve import in_section
from rollout.models.vllm import Vllm
from rollout.serving import Capacity
from rollout.verifiers.formats.format import Format, Head, Ids, Labels
from rollout.verifiers.scoring import Logits, ModelVerifier, Text, load_format

_POOLED = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
"""Model types that vLLM pools with its prefix cache on, and their architectures' names."""


def has_route(head: Head, settings: Mapping[str, Any]) -> bool:
    return head == "tokens" or (head != "skywork_prm" and settings.get("model_type") in _POOLED)


def build(config: VerifierConfig) -> ModelVerifier:
    with in_section("verifier"):
        folder = fetch(config)
        format = load_format(config, folder)
        labels = format.labels if format.head == "tokens" else None
        engine = Vllm(config, folder, **_arguments(format))
    reader = VllmReader(engine, labels, _task(format.head))
    # A read-out generates one token, which needs a place in the context.
    return ModelVerifier(format, reader, engine.context_length - (labels is not None))


def _task(head: Head) -> str:
    return "token_classify" if head == "qwen_prm" else "classify"


def _arguments(format: Format) -> dict[str, Any]:
    # bfloat16 logits are so coarse that many solutions would tie.
    overrides = {"head_dtype": "float32", **format.config.engine_args.get("hf_overrides", {})}
    if format.head == "tokens":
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
        texts = [[next(results) for _ in text.reads] for text in request]
        return [Logits([v for v, _ in text], sum(count for _, count in text)) for text in texts]

    async def close(self) -> None:
        await self._engine.close()

    async def _read(self, ids: Ids, place: int) -> tuple[float, int]:
        """The logit at `place`, and the number of tokens that it took."""
        ids = ids[: place + 1]
        logit, output = await (
            self._predict(ids, self._labels) if self._labels else self._pool(ids)
        )
        return logit, len(ids) - (output.num_cached_tokens or 0)

    async def _predict(self, ids: Ids, labels: Labels) -> tuple[float, Any]:
        wanted = [*labels.good, *labels.bad]
        output = await self._engine.generate(
            ids, max_tokens=1, temperature=0.0, detokenize=False, logprob_token_ids=wanted
        )
        found = output.outputs[0].logprobs[0]
        good, bad = (logaddexp.reduce([found[token].logprob for token in side]) for side in labels)
        return float(good - bad), output

    async def _pool(self, ids: Ids) -> tuple[float, Any]:
        from vllm import PoolingParams

        params = PoolingParams(
            task=self._task, use_activation=False, skip_reading_prefix_cache=False
        )
        output = await self._engine.encode(ids, params)
        # Token pooling leaves out the cached positions, but the last one is always computed.
        data = output.outputs.data
        *bad, good = data.reshape(-1, data.shape[-1])[-1].tolist()
        return good - sum(bad), output
