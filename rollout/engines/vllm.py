"""The generator for GPUs: vLLM's async engine, with prefix caching."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rollout.base.hashing import hash63
from rollout.config.generator import GeneratorConfig
from rollout.core.generation import Completion, GenerateRequest
from rollout.engines.drafts import draft_of
from rollout.engines.logprobs import Logprobs
from rollout.engines.turn import Turn
from rollout.models.chat import ChatTokenizer
from rollout.models.files import fetch
from rollout.models.vllm import Vllm
from rollout.serving import Occupancy

MAX_STOP_STRINGS = 4
"""vLLM refuses a request with more. The turn finds the others, a few tokens later."""
_ATTEMPTS = 3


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

    @property
    def occupancy(self) -> Occupancy:
        return self.engine.occupancy

    async def run(self, request: GenerateRequest) -> Completion:
        turn = Turn(request, self._tokenizer, self.engine.context_length)
        feed = _Feed(turn)
        seed, interruptions = request.seed, 0
        if draft := draft_of(request):
            draft.since = turn.since
            if draft.kept and turn.replay(draft.kept):
                seed = _seed_for_the_rest(turn)
        try:
            while not turn.finish:
                before = turn.generated_tokens
                reason = await self._generate(feed, seed)
                if reason == "stop":
                    turn.finish = turn.finish or "pause"
                elif reason != "length" and not turn.finish:
                    interruptions += 1
                    if interruptions == _ATTEMPTS:
                        raise RuntimeError(f'vLLM ended the request three times with "{reason}"')
                if turn.generated_tokens > before:
                    seed = _seed_for_the_rest(turn)
        except asyncio.CancelledError:
            raise asyncio.CancelledError(turn.usage(feed.cached_tokens)) from None
        return turn.completion(feed.cached_tokens)

    async def _generate(self, feed: "_Feed", seed: int) -> str:
        """Add at most its allowance to the turn, and give vLLM's reason for ending."""
        turn = feed.turn
        sampling = turn.request.sampling
        # A step's separator comes last, and is met most often.
        stop = list(dict.fromkeys(sampling.stop))[-MAX_STOP_STRINGS:]
        output = await self.engine.generate(
            turn.ids,
            max_tokens=turn.allowance,
            take=feed.take,
            n=1,
            seed=seed,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k,
            min_p=sampling.min_p,
            repetition_penalty=sampling.repetition_penalty,
            logprobs=sampling.logprobs,
            flat_logprobs=True,
            stop_token_ids=sorted(self._tokenizer.end_ids),
            stop=stop,
            # vLLM's own text serves only to find stop strings.
            detokenize=bool(stop),
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
        )
        return str(output.outputs[0].finish_reason)

    async def close(self) -> None:
        await self.engine.close()


def _seed_for_the_rest(turn: Turn) -> int:
    """The request's own seed would repeat the random numbers of its start."""
    return hash63(f"{turn.request.seed} {turn.generated_tokens}")


class _Feed:
    """Pushes vLLM's chunks of tokens to a turn."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.cached_tokens: int | None = None

    def take(self, output: Any) -> bool:
        """Says whether the turn is finished. Tokens that come after that are dropped."""
        turn, chunk = self.turn, output.outputs[0]
        if self.cached_tokens is None and chunk.token_ids:
            self.cached_tokens = output.num_cached_tokens
        top = turn.request.sampling.logprobs
        found = None if top is None else _logprobs(chunk, top)
        for token in chunk.token_ids:
            if turn.finish:
                break
            turn.push(token, next(found) if found else None)
        return turn.finish is not None


def _logprobs(chunk: Any, top: int) -> Iterator[Logprobs]:
    """At each place vLLM lists the sampled token and the likeliest, with or without a repeat."""
    flat = chunk.logprobs
    ids, values = list(flat.token_ids), list(flat.logprobs)
    places = zip(chunk.token_ids, flat.start_indices, flat.end_indices, strict=True)
    for token, start, end in places:
        by_id = dict(zip(ids[start:end], values[start:end], strict=True))
        likeliest = sorted(by_id, key=by_id.__getitem__, reverse=True)[:top]
        yield Logprobs(by_id[token], likeliest, [by_id[each] for each in likeliest])
