"""vLLM's own batch call, `LLM.generate`, on the requests that Rollout would make."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from benchmarks.harness import WARM_UP, Timed
from benchmarks.runs import Workload
from rollout.core.generation import GenerateRequest

Batch = list[tuple[list[int], Any]]
"""Each prompt's ids, with its `SamplingParams`."""


class BareVllm:
    def __init__(self, **arguments: Any) -> None:
        from vllm import LLM

        self._llm = LLM(**arguments)
        self._tokenizer = self._llm.get_tokenizer()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._tokenizer(list(texts), add_special_tokens=False)["input_ids"]

    def render(self, conversations: Sequence[Sequence[Any]]) -> list[list[int]]:
        """Each conversation of `Message`s, up to the start of the assistant's next turn."""
        distinct = list(dict.fromkeys(map(tuple, conversations)))
        texts = self._tokenizer.apply_chat_template(
            [[turn._asdict() for turn in turns] for turns in distinct],
            add_generation_prompt=True,
            tokenize=False,
        )
        ids = dict(zip(distinct, self.encode(texts), strict=True))
        return [ids[tuple(turns)] for turns in conversations]

    def batch(self, requests: Sequence[GenerateRequest]) -> Batch:
        """As in Rollout, a prefix counts towards `max_tokens`, and a stop string is kept."""
        from vllm import SamplingParams

        prompts = self.render([request.messages for request in requests])
        prefixes = self.encode([request.prefix.text for request in requests])
        batch = []
        for request, prompt, prefix in zip(requests, prompts, prefixes, strict=True):
            sampling = SamplingParams(
                seed=request.seed,
                temperature=request.sampling.temperature,
                max_tokens=max(request.sampling.max_tokens - len(prefix), 1),
                stop=list(request.sampling.stop),
                include_stop_str_in_output=True,
            )
            batch.append((prompt + prefix, sampling))
        return batch

    def generate(self, batch: Batch) -> list[Any]:
        """One `RequestOutput` for each prompt."""
        prompts = [{"prompt_token_ids": ids} for ids, _ in batch]
        return self._llm.generate(prompts, [sampling for _, sampling in batch], use_tqdm=False)

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()


def generated_tokens(outputs: Sequence[Any]) -> int:
    return sum(len(output.outputs[0].token_ids) for output in outputs)


@contextlib.contextmanager
def bare_vllm(workload: Workload, **arguments: Any) -> Iterator[Callable[[int], Timed]]:
    """A side that makes all of a pair's requests in one call. `arguments` go to `LLM`."""

    def turn(pair: int) -> Timed:
        batch = llm.batch(workload.requests(pair))
        began = time.perf_counter()
        outputs = llm.generate(batch)
        return Timed(generated_tokens(outputs), "tokens", time.perf_counter() - began)

    with contextlib.closing(BareVllm(**arguments)) as llm:
        turn(WARM_UP)
        yield turn
