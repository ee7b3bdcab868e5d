"""The generator for GPUs: vLLM's async engine, with prefix caching."""

from pathlib import Path

from rollout.config.generator import GeneratorConfig
from rollout.engines.contract import Completion, GenerateRequest
from rollout.engines.turn import Turn
from rollout.models.chat import ChatTokenizer
from rollout.models.files import fetch
from rollout.models.vllm import Vllm


class VllmGenerator:
    def __init__(self, config: GeneratorConfig, folder: Path | None = None) -> None:
        folder = folder or fetch(config)
        self._tokenizer = ChatTokenizer(folder, config.chat, config.trust_remote_code)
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
        sampling = request.sampling
        output = await self.engine.generate(
            turn.ids,
            n=1,
            seed=request.seed,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k,
            min_p=sampling.min_p,
            repetition_penalty=sampling.repetition_penalty,
            max_tokens=turn.limit,
            stop_token_ids=sorted(self._tokenizer.end_ids),
            stop=list(sampling.stop),
            # vLLM's own text serves only to find stop strings.
            detokenize=bool(sampling.stop),
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
        )
        for token in output.outputs[0].token_ids:
            turn.push(token)
            if turn.finish:
                break
        turn.finish = turn.finish or "pause"
        return turn.completion(output.num_cached_tokens)

    async def close(self) -> None:
        await self.engine.close()
