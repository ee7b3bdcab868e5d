"""Incremental scoring on transformers: one thread reads whatever requests are waiting."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch

from rollout.config.verifier import VerifierConfig
from rollout.errors import EngineDied
from rollout.models.files import fetch
from rollout.models.forward import BatchRow, Forward
from rollout.models.loading import cache_bytes, context_length
from rollout.models.prefix_cache import PrefixCache
from rollout.models.resolve import in_section
from rollout.serving import Capacity
from rollout.verifiers.heads import HeadFunction, Predictor, label_predictor, load_reward_model
from rollout.verifiers.scoring import Logits, ModelVerifier, Text, load_format

_BATCH_PASSES = 32
"""A batch holds the texts of about this many passes, so that none waits long for its answer."""


def build(config: VerifierConfig, folder: Path | None = None) -> ModelVerifier:
    with in_section("verifier"):
        folder = folder or fetch(config)
        format = load_format(config, folder)
        model, head = load_reward_model(format, folder)
    gib = config.cache_gib
    cache = PrefixCache(cache_bytes(config, model.device) if gib is None else int(gib * 2**30))
    requests = config.max_requests or (64 if model.device.type == "cpu" else 256)
    predict = label_predictor(model, format.labels) if format.least_probability else None
    reader = TransformersReader(Forward(model, cache), head, predict, Capacity(requests))
    return ModelVerifier(format, reader, context_length(config, folder))


class _Job(NamedTuple):
    texts: Sequence[Text]
    answer: asyncio.Future[list[Logits]]


class TransformersReader:
    def __init__(
        self, forward: Forward, head: HeadFunction, predict: Predictor | None, capacity: Capacity
    ) -> None:
        self.forward = forward
        self.capacity = capacity
        self._head = head
        self._predict = predict
        self._waiting: deque[_Job] = deque()
        self._thread = ThreadPoolExecutor(1, "verifier")
        self._serving: asyncio.Task[None] | None = None

    @property
    def progress(self) -> int:
        return self.forward.computed_tokens

    async def run(self, request: Sequence[Text]) -> list[Logits]:
        job = _Job(request, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        return await job.answer

    async def close(self) -> None:
        while self._waiting:
            if not (answer := self._waiting.pop().answer).done():
                answer.set_exception(EngineDied("the verifier was closed"))
        if self._serving is not None and not self._serving.done():
            await self._serving
        self._thread.shutdown(wait=False)

    async def _serve(self) -> None:
        while self._waiting:
            batch, room = [], _BATCH_PASSES * self.forward.pass_tokens
            while self._waiting and room > 0:
                if not (job := self._waiting.popleft()).answer.cancelled():
                    batch.append(job)
                    room -= len(job.texts[-1].ids)
            if batch:
                await self._answer(batch)

    async def _answer(self, batch: list[_Job]) -> None:
        loop = asyncio.get_running_loop()
        try:
            results = await loop.run_in_executor(self._thread, self._read, batch)
        except Exception as error:
            if len(batch) > 1:
                for job in batch:  # Only the request that is to blame fails.
                    await self._answer([job])
            elif not batch[0].answer.done():
                fatal = isinstance(error, getattr(torch, "AcceleratorError", ()))
                batch[0].answer.set_exception(EngineDied(str(error)) if fatal else error)
            return
        for job, result in zip(batch, results, strict=True):
            if not job.answer.done():
                job.answer.set_result(result)

    @torch.inference_mode()
    def _read(self, batch: list[_Job]) -> list[list[Logits]]:
        readings = self.forward.read([BatchRow(*text) for job in batch for text in job.texts])
        hidden = torch.cat([reading.hidden for reading in readings]).float()
        values = iter(self._head(hidden).tolist())
        predictions = iter(self._predict(hidden) if self._predict else ())

        def take(reads: int, computed: int) -> Logits:
            return Logits(list(islice(values, reads)), computed, list(islice(predictions, reads)))

        logits = (take(len(reading.hidden), reading.computed) for reading in readings)
        return [[next(logits) for _ in job.texts] for job in batch]
