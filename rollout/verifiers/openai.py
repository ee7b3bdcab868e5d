"""A judge behind an endpoint: its probability of Yes against No, or a rating that it writes."""

import asyncio
import logging
from dataclasses import dataclass, replace
from typing import Any, Literal

from rollout.base.checks import BadValue
from rollout.config.generator import GeneratorConfig
from rollout.config.verifier import VerifierConfig
from rollout.core.fencing import without_controls
from rollout.core.generation import Completion, GenerateRequest, Sampling
from rollout.core.messages import Message
from rollout.core.reasoning import split_reasoning
from rollout.core.scoring import ScoreRequest, Scores
from rollout.engines.openai.failures import Forbidden
from rollout.engines.openai.generator import OpenAIGenerator, resolve_endpoint
from rollout.errors import ContextOverflow, EngineDied, RequestError, UsageError
from rollout.models.resolve import refuse_unsupported
from rollout.serving import Usage
from rollout.verifiers.aggregation import aggregate
from rollout.verifiers.formats.judge import Judge
from rollout.verifiers.formats.judge_prompt import fence_for, frame
from rollout.verifiers.openai_logprobs import probability_of_yes

log = logging.getLogger("rollout")

_LOCAL_KEYS = (
    *("weights", "dtype", "quantization", "tensor_parallel", "trust_remote_code"),
    *("context_length", "cache_gib"),
)
_LOGPROBS = {"logprobs": True, "top_logprobs": 20}
_PLAIN = "What is 1 + 1?", ("1 + 1 = 2.",)


def checked_endpoint(config: VerifierConfig) -> VerifierConfig:
    if config.format not in ("auto", "judge"):
        raise BadValue("format", "an endpoint can only be a judge; leave this out")
    if config.max_tokens and not config.rating:
        raise BadValue("max_tokens", "limits a written rating; set rating=true, or leave this out")
    refuse_unsupported(config, *_LOCAL_KEYS)
    endpoint = resolve_endpoint(_as_generator(config))
    return replace(config, format="judge", gpus=endpoint.gpus, base_url=endpoint.base_url)


def _as_generator(config: VerifierConfig) -> GeneratorConfig:
    return GeneratorConfig(
        config.model,
        engine="openai",
        engine_args=config.engine_args,
        gpus=config.gpus,
        max_requests=config.max_requests,
        stall_seconds=config.stall_seconds,
        base_url=config.base_url,
        api_key_env=config.api_key_env,
        # Some endpoints report probabilities after the temperature, and 1 leaves them as they are.
        temperature=0.0 if config.rating else 1.0,
        max_tokens=config.max_tokens if config.rating else 1,
    )


@dataclass(frozen=True)
class _Reply(Completion):
    yes: float | None = None


class _Endpoint(OpenAIGenerator):
    def ask_for_logprobs(self) -> None:
        arguments = _LOGPROBS | self._config.engine_args
        self._config = replace(self._config, engine_args=arguments)

    def quote(self, text: str) -> str:
        return self._client.quote(text)

    def _completed(self, completion: Completion, choice: dict[str, Any]) -> Completion:
        return _Reply(**vars(completion), yes=probability_of_yes(choice, Judge.least_probability))


@dataclass
class _Cost:
    """Of one request's calls so far."""

    prompt: int = 0
    cached: int = 0
    generated: int = 0

    def usage(self) -> Usage:
        return Usage(self.prompt, self.generated, self.cached)


class OpenAIVerifier:
    """It makes one call for a solution, or one for each step that has no score yet."""

    def __init__(self, config: VerifierConfig) -> None:
        self._config = config
        generator = _as_generator(config)
        self._sampling = Sampling(generator.temperature, max_tokens=generator.max_tokens)
        self._endpoint = _Endpoint(generator)
        self.capacity = self._endpoint.capacity
        if not config.rating:
            self._endpoint.ask_for_logprobs()
        self._read = self._without_verdict = 0
        self._next_warning = 1
        asyncio.run(self._probe())
        self._read = self._endpoint.generated = 0  # The first call belongs to no run.

    @property
    def progress(self) -> int:
        return self._endpoint.progress

    @property
    def generated(self) -> int:
        """The tokens that count against a budget: those read, unless cached, and those written."""
        return self._read + self._endpoint.generated

    async def run(self, request: ScoreRequest) -> Scores:
        steps, by_step = request.steps, self._config.level == "step"
        if not steps or not all(steps) or len(request.known) > len(steps):
            raise RequestError("a verifier needs steps, none empty, and no more scores than steps")
        scores = list(request.known) if by_step else []
        ends = range(len(scores) + 1, len(steps) + 1) if by_step else [len(steps)]
        cost = _Cost()
        try:
            # In turn, so that each call finds the last one's prompt in the endpoint's cache.
            for end in ends:
                score, reply = await self._ask(request.problem, steps[:end], cost)
                if score is None:
                    self._warn(self._describe(reply))
                    return _unscored("no_verdict", cost)
                scores.append(score)
        except ContextOverflow:
            return _unscored("too_long", cost)
        except Forbidden as error:  # The account works, so it is this text that is barred.
            self._warn(str(error))
            return _unscored("no_verdict", cost)
        except asyncio.CancelledError:
            raise asyncio.CancelledError(cost.usage()) from None
        score = aggregate(self._config.aggregate or "last", scores)
        step_scores = tuple(scores) if by_step else None
        return Scores("scored", score, step_scores, cost.usage().computed_tokens, cost.cached)

    async def close(self) -> None:
        await self._endpoint.close()

    async def _ask(
        self, problem: str, steps: tuple[str, ...], cost: _Cost
    ) -> tuple[float | None, Completion]:
        fence = fence_for(problem, steps)
        before, after = frame(self._config, problem.strip(), fence)
        prompt = before + without_controls((self._config.separator or "").join(steps)) + after
        if self._config.rating:
            prompt += f" {fence.ask_for_rating()}"
        messages = (Message("user", prompt),)
        reply = await self._endpoint.run(
            GenerateRequest(messages, self._sampling, seed=0, accepts_refusal=True)
        )
        cached = min(reply.cached_tokens or 0, reply.prompt_tokens)
        cost.prompt += reply.prompt_tokens
        cost.cached += cached
        cost.generated += reply.generated_tokens
        self._read += reply.prompt_tokens - cached
        if not self._config.rating:
            return reply.yes if isinstance(reply, _Reply) else None, reply
        if reply.finish != "stop":
            return None, reply
        return fence.rating(split_reasoning(reply.text).response), reply

    async def _probe(self) -> None:
        """An endpoint that can give no score stops the run before anything is generated."""
        if self._config.rating:
            cure = "choose a verifier.model that follows the prompt, or raise verifier.max_tokens"
        else:
            cure = "for a model that reasons first or gives no log-probabilities, set "
            cure += "verifier.rating=true"
        try:
            score, reply = await self._ask(*_PLAIN, _Cost())
        except RequestError as error:
            raise UsageError(f"the verifier cannot score: {error}; {cure}") from None
        except (EngineDied, ConnectionError) as error:
            raise UsageError(str(error)) from None
        finally:
            await self._endpoint.close()
        if score is None:
            cause = self._describe(reply)
            raise UsageError(f"the verifier gives no verdict, even on 1 + 1 = 2: {cause}; {cure}")

    def _warn(self, cause: str) -> None:
        self._without_verdict += 1
        if self._without_verdict == self._next_warning:
            self._next_warning *= 10
            log.warning(
                "the verifier gave no verdict, so a sample is unscored (%s on this replica): %s",
                *(f"{self._without_verdict:,}", cause),
            )

    def _describe(self, reply: Completion) -> str:
        text = self._endpoint.quote(reply.text)
        if not self._config.rating:
            return f'its reply begins "{text}", and gives Yes and No almost no probability'
        fault = "holds no single rating" if reply.finish == "stop" else "was cut off"
        return f'its reply {fault}: "{text}"'


def _unscored(status: Literal["too_long", "no_verdict"], cost: _Cost) -> Scores:
    return Scores(status, None, None, cost.usage().computed_tokens, cost.cached)
