"""Runs the decode loop on a thread of its own, behind the generator contract."""

import asyncio
import threading
from functools import partial
from pathlib import Path

from transformers import AutoModelForCausalLM

from rollout.base.checks import BadValue
from rollout.config.generator import GeneratorConfig
from rollout.core.generation import Completion, GenerateRequest
from rollout.engines.drafts import draft_of
from rollout.engines.transformers.loop import DecodeLoop, Submission
from rollout.engines.transformers.packing import pack_weights
from rollout.engines.transformers.sampler import seeded
from rollout.engines.turn import Turn
from rollout.errors import EngineDied, RequestError
from rollout.models import files, loading
from rollout.models.chat import ChatTokenizer
from rollout.models.forward import PACKABLE, Forward
from rollout.models.prefix_cache import PrefixCache
from rollout.models.settings import read_settings
from rollout.serving import Capacity


class TransformersGenerator:
    def __init__(
        self, config: GeneratorConfig, folder: Path | None = None, max_bytes: int | None = None
    ) -> None:
        """`max_bytes` bounds the keys and values. By default it follows the device's memory."""
        kind = read_settings(folder or files.fetch_settings(config)).get("model_type")
        if kind not in PACKABLE:
            raise _unsupported(f'"{kind}" models, only {", ".join(sorted(PACKABLE))}')
        folder = folder or files.fetch(config)
        self._tokenizer = ChatTokenizer(
            folder, config.chat, config.trust_remote_code, config.own_tags
        )
        self._context = loading.context_length(config, folder)
        model = loading.load_model(AutoModelForCausalLM, config, folder)
        if not Forward(model, PrefixCache(0)).incremental:
            raise _unsupported("models with their own code, or with dynamic or longrope scaling")
        pack_weights(model)
        self._vocabulary = model.get_input_embeddings().num_embeddings
        rows = config.max_requests or (256 if config.gpus else 128)
        self._loop = DecodeLoop(model, rows, max_bytes or loading.cache_bytes(config, model.device))
        self.capacity = Capacity(rows, max(self._loop.batch.max_tokens, 1))

        self._death: str | None = None
        self._unfinished: set[Submission] = set()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._serve, name="decode", daemon=True)
        self._thread.start()

    @property
    def generated(self) -> int:
        return self._loop.generated_tokens

    @property
    def progress(self) -> int:
        return self._loop.computed_tokens

    async def run(self, request: GenerateRequest) -> Completion:
        turn = Turn(request, self._tokenizer, self._context)
        draft = draft_of(request)
        sampled = turn.replay(draft.kept) if draft and draft.kept else 0
        if turn.finish:
            return turn.completion(None)
        if not 0 <= min(turn.ids) <= max(turn.ids) < self._vocabulary:
            raise RequestError("the prompt holds a token that the model does not have")
        job = Submission(turn, seeded(request.seed, sampled))
        if draft:
            draft.since = partial(self._loop.since, job)
        with self._changed:
            if self._death:
                raise EngineDied(self._death)
            self._unfinished.add(job)
            self._loop.waiting.append(job)
            self._changed.notify()
        try:
            return await asyncio.wrap_future(job.future)
        except asyncio.CancelledError:
            raise asyncio.CancelledError(self._loop.cancel(job)) from None
        finally:
            self._unfinished.discard(job)

    async def close(self) -> None:
        self._die("the engine was closed")
        await asyncio.to_thread(self._thread.join)

    def _serve(self) -> None:
        try:
            while self._wait_for_work():
                self._loop.step()
        except Exception as error:
            self._die(f"the decode loop failed: {type(error).__name__}: {error}")
        assert self._death
        for job in self._unfinished.copy():
            job.settle(EngineDied(self._death))

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._death or self._loop.busy)
            return not self._death

    def _die(self, cause: str) -> None:
        with self._changed:
            self._death = self._death or cause
            self._changed.notify()


def _unsupported(what: str) -> BadValue:
    return BadValue("engine", f'the transformers engine cannot run {what}; use "vllm"')
