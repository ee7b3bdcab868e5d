"""The generator for GPUs: vLLM's async engine, with prefix caching."""

import asyncio
from pathlib import Path

from rollout.base.hashing import hash63
from rollout.config.generator import GeneratorConfig
from rollout.core.generation import Completion, GenerateRequest
from rollout.engines.turn import Turn
from rollout.models.chat import ChatTokenizer
from rollout.models.files import fetch
from rollout.models.vllm import Vllm
from rollout.serving import Usage

MAX_STOP_STRINGS = 4
"""vLLM refuses a request with more."""
_STRETCH = 64
"""With more stop strings, how many tokens are generated between our own searches for them."""


class VllmGenerator:
    def __init__(self, config: GeneratorConfig, folder: Path | None = None) -> None:
        folder = folder or fetch(config)
        self._tokenizer = ChatTokenizer(
            folder, config.chat, config.trust_remote_code, config.own_tags
        )
        self.engine = Vllm(config, folder)
        self.capacity = self.engine.capacity

    @property
    def generated(self) -> int:
        return self.engine.generated

    @property
    def progress(self) -> int:
        return self.engine.progress

    async def run(self, request: GenerateRequest) -> Completion:
        turn = Turn(request, self._tokenizer, self.engine.context_length)
        if turn.finish:
            return turn.completion(None)
        stop = list(dict.fromkeys(request.sampling.stop))
        stretch = turn.allowance if len(stop) <= MAX_STOP_STRINGS else _STRETCH
        stop = stop[-MAX_STOP_STRINGS:]  # A step's separator comes last, and is met most often.
        cached_tokens = await self._generate(turn, request.seed, stop, stretch)
        try:
            while not turn.finish:
                seed = hash63(f"{request.seed} {turn.generated_tokens}")
                await self._generate(turn, seed, stop, stretch)
        except asyncio.CancelledError as error:
            turn.generated_tokens += Usage.carried_by(error).generated_tokens or 0
            raise asyncio.CancelledError(turn.usage(cached_tokens)) from None
        return turn.completion(cached_tokens)

    async def _generate(self, turn: Turn, seed: int, stop: list[str], most: int) -> int | None:
        """Add at most `most` tokens to the turn, and say how many of its tokens were cached."""
        sampling = turn.request.sampling
        output = await self.engine.generate(
            turn.ids,
            n=1,
            seed=seed,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k,
            min_p=sampling.min_p,
            repetition_penalty=sampling.repetition_penalty,
            max_tokens=min(most, turn.allowance),
            stop_token_ids=sorted(self._tokenizer.end_ids),
            stop=stop,
            # vLLM's own text serves only to find stop strings.
            detokenize=bool(stop),
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
        )
        for token in output.outputs[0].token_ids:
            turn.push(token)
            if turn.finish:
                break
        if len(output.outputs[0].token_ids) < most or output.outputs[0].finish_reason == "stop":
            turn.finish = turn.finish or "pause"
        cached_tokens: int | None = output.num_cached_tokens
        return cached_tokens

    async def close(self) -> None:
        await self.engine.close()
