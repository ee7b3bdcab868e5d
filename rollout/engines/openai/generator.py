"""Turns requests into calls of an endpoint, and its replies into completions.

Any endpoint serves whole answers. vLLM's server also tokenizes, which lets a request continue a
prefix and know exactly how much context remains.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rollout.base.checks import BadValue
from rollout.config.generator import GeneratorConfig
from rollout.context.roles import GeneratorRole
from rollout.core.finish_reasons import FINISH_REASONS
from rollout.core.generation import Completion, Finish, GenerateRequest, Prefix
from rollout.core.messages import Message
from rollout.core.reasoning import as_own_output, ends_in_reasoning, split_reasoning
from rollout.engines.openai.client import EndpointClient, read_key
from rollout.engines.openai.failures import EmptyReply, Forbidden, LimitRenamed, OutputLimit
from rollout.engines.openai.replies import (
    cached_tokens,
    finish_reason,
    generated_tokens,
    is_missing,
    output_text,
    refusal,
)
from rollout.errors import ContextOverflow, EngineDied, Refused, RequestError, UsageError
from rollout.models.resolve import refuse_unsupported
from rollout.serving import Capacity

_LOCAL_KEYS = ("weights", "dtype", "quantization", "tensor_parallel", "trust_remote_code")
_VLLM_SAMPLING = ("top_k", "min_p", "repetition_penalty")
_OUR_FIELDS = {
    *("model", "messages", "prompt", "n", "stream", "stop", "max_tokens", "max_completion_tokens"),
}
_DROPPABLE_FIELDS = {"temperature", "top_p", "seed", *_VLLM_SAMPLING}
_GENERIC_SEEDS = 2**31
"""Some endpoints refuse a seed that does not fit a signed 32-bit integer."""


def resolve_endpoint(config: GeneratorConfig) -> GeneratorConfig:
    if not config.model:
        raise BadValue("model", "name one of the endpoint's models")
    refuse_unsupported(config, *_LOCAL_KEYS, "thinking_tokens", "logprobs", "speculation")
    if config.gpus:
        raise BadValue("gpus", "an endpoint's replica needs no GPU; leave this out")
    if len(config.stop) > 3:
        raise BadValue("stop", "give at most 3; an endpoint takes 4, and a step rule may add one")
    if config.server != "vllm":
        for key in (*_VLLM_SAMPLING, "template_options", "context_length"):
            if getattr(config, key) != getattr(GeneratorConfig(), key):
                raise BadValue(key, 'is not in the OpenAI API; for vLLM, set server to "vllm"')
        if config.chat is False and not config.max_tokens:
            raise BadValue("max_tokens", "set it; without chat, an endpoint's default is 16 tokens")
    for name, value in config.engine_args.items():
        if name in _OUR_FIELDS or (name in _DROPPABLE_FIELDS and value is not None):
            raise BadValue(f"engine_args.{name}", "Rollout sets this field from its own keys")
    config = replace(config, gpus=0, base_url=config.base_url and config.base_url.rstrip("/"))
    read_key(config)
    return replace(config, stop_loops=False)  # A reply comes whole, so there is nothing to save.


class OpenAIGenerator:
    def __init__(self, config: GeneratorConfig) -> None:
        self.capacity = Capacity(config.max_requests or 64)
        self._config = config
        self.generated = self._progress = 0
        self._running = 0
        self._limit_field = "max_tokens"
        self._slots = asyncio.Semaphore(self.capacity.requests)
        self._client = EndpointClient(config, attempts=3)
        asyncio.run(self._probe())
        self.generated = 0  # The first calls belong to no run.
        self._client = EndpointClient(config, attempts=8)

    @property
    def progress(self) -> int:
        """Each call has a deadline of its own, so waiting for one is no hang of this replica."""
        self._progress += self._running > 0
        return self._progress

    async def run(self, request: GenerateRequest) -> Completion:
        async with self._slots:
            self._running += 1
            try:
                completion = await self._complete(request)
            except Forbidden:
                await self._check_account()
                raise
            finally:
                self._running -= 1
        self._progress += completion.generated_tokens
        return completion

    async def close(self) -> None:
        await self._client.close()

    async def _probe(self) -> None:
        """A wrong key, address, model or setting stops the run before it is recorded."""
        config = self._config
        try:
            try:
                await self._greet()
            except LimitRenamed:
                # OpenAI's reasoning models refuse the older name, and many servers know no other.
                self._limit_field = "max_completion_tokens"
                await self._greet()
            if config.max_tokens and config.server != "vllm":  # vLLM gets a limit that fits.
                # A base model would write on up to the limit.
                await self._greet(config.max_tokens, stop=("\n",) if config.chat is False else ())
        except Forbidden as error:
            raise UsageError(self._barred(error)) from None
        except RequestError as error:
            fix = (
                "change the setting that it names, or leave a field out with engine_args.NAME=null"
            )
            raise UsageError(f"{self._client.base_url}: {error}; {fix}") from None
        except (EngineDied, ConnectionError) as error:
            raise UsageError(str(error)) from None
        finally:
            await self._client.close()

    async def _check_account(self) -> None:
        """One status means a flagged input or a barred key. A harmless call tells them apart."""
        try:
            await self._greet()
        except Forbidden as error:
            raise EngineDied(self._barred(error)) from None

    async def _greet(self, max_tokens: int = 16, stop: tuple[str, ...] = ()) -> None:
        """A request with the run's settings, to which the answer is short."""
        sampling = GeneratorRole("generator", self._config).sampling
        sampling = replace(sampling, max_tokens=max_tokens, stop=sampling.stop + stop)
        greeting = GenerateRequest((Message("user", "Say OK."),), sampling, 2**63 - 1)
        with suppress(EmptyReply):  # The settings were accepted.
            await self._complete(greeting)

    def _barred(self, error: Forbidden) -> str:
        return f"{self._client.base_url}: {error}; check base_url, model and the account"

    async def _complete(self, request: GenerateRequest) -> Completion:
        if self._config.server == "vllm":
            return await self._continue(request)
        if request.prefix.text:
            raise RequestError('this endpoint cannot continue a prefix; it needs server="vllm"')
        body = self._conversation(request)
        route = "chat/completions" if "messages" in body else "completions"
        request = replace(request, seed=request.seed % _GENERIC_SEEDS)
        return await self._generate(route, body, request, request.sampling.max_tokens)

    async def _continue(self, request: GenerateRequest) -> Completion:
        sampling = request.sampling
        options = {"chat_template_kwargs": sampling.template_options or None}
        rendered = await self._vllm("tokenize", **self._conversation(request), **options)
        ids = prompt = rendered["tokens"]
        context = min(filter(None, (rendered["max_model_len"], self._config.context_length)))
        if len(prompt) + sampling.reserve >= context:
            size = f"{len(prompt):,} tokens"
            raise ContextOverflow(f"the prompt has {size}, and the context holds {context:,}")
        text = (await self._vllm("detokenize", tokens=prompt))["prompt"]
        opened = ends_in_reasoning(text, self._config.own_tags)
        if request.prefix.text:
            ids = prompt + await self._encode_prefix(request.prefix, prompt, text, opened)
        room = min(context, len(prompt) + (sampling.max_tokens or context)) - len(ids)
        if room <= 0:
            return Completion("", "length", len(ids), 0, opened=opened)
        body = {
            "prompt": ids,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            **{name: getattr(sampling, name) for name in _VLLM_SAMPLING},
        }
        return replace(await self._generate("completions", body, request, room), opened=opened)

    async def _encode_prefix(
        self, prefix: Prefix, prompt: list[int], text: str, opened: bool
    ) -> list[int]:
        """The ids that follow `prompt`, whose own ids its `text` may not encode to again."""
        tags = self._config.own_tags
        own = as_own_output(prefix.text, prefix.opened, opened, text[-100:] * opened, tags)
        head = (await self._vllm("tokenize", prompt=text, add_special_tokens=False))["tokens"]
        spells_out_control_tokens = head[:1] != prompt[:1]
        if spells_out_control_tokens and split_reasoning(own, own=tags).reasoning is not None:
            raise RequestError(
                "the server's tokenizer reads reasoning tags as plain text, so it cannot continue "
                "reasoning; start the server with --tokenizer-mode=hf, or use the vllm engine"
            )
        # Alone, a text may get a space before its first word. After `text`, it may merge with it.
        whole = await self._encode_unfinished(text + own)
        if whole[: len(head)] == head:
            return whole[len(head) :]
        return await self._encode_unfinished(own)

    async def _encode_unfinished(self, text: str) -> list[int]:
        """Final newlines get the tokens that they have when a word follows."""
        options = {"add_special_tokens": False, "return_token_strs": True}
        if text.endswith("\n"):
            reply = await self._vllm("tokenize", prompt=text + "A", **options)
            if reply["token_strs"][-1] == "A":
                return list(reply["tokens"][:-1])
        return list((await self._vllm("tokenize", prompt=text, **options))["tokens"])

    async def _vllm(self, route: str, **body: Any) -> dict[str, Any]:
        url = f"{self._client.base_url.removesuffix('/v1')}/{route}"
        return await self._client.post(url, {"model": self._config.model, **body})

    def _conversation(self, request: GenerateRequest) -> dict[str, Any]:
        if self._config.chat is False:
            return {"prompt": "\n\n".join(content for _, content in request.messages)}
        return {"messages": [message._asdict() for message in request.messages]}

    async def _generate(
        self, route: str, body: dict[str, Any], request: GenerateRequest, room: int | None
    ) -> Completion:
        sampling = request.sampling
        limit = min(filter(None, (room, sampling.max_new_tokens)), default=None)
        body |= {
            "model": self._config.model,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": request.seed,
            **({"stop": list(sampling.stop)} if sampling.stop else {}),
            **({self._limit_field: limit} if limit else {}),
        }
        for name, value in self._config.engine_args.items():
            body[name] = value
            if value is None:
                del body[name]
        try:
            reply = await self._client.post(f"{self._client.base_url}/{route}", body)
        except OutputLimit:  # It comes with no usage, but all of the limit was spent.
            self.generated += limit or 0
            return Completion("", "length", prompt_tokens=0, generated_tokens=limit or 0)
        try:
            usage = reply["usage"]
            generated = generated_tokens(usage)
            self.generated += generated  # It is billed even if the reply proves useless.
            choice = reply["choices"][0]
            try:
                finish = self._finish(choice, "length" if limit == room else "pause")
            except Refused:
                if not request.accepts_refusal:
                    raise
                prompt_tokens = int(usage["prompt_tokens"])
                return Completion("", "stop", prompt_tokens, generated, cached_tokens(usage))
            text = output_text(choice)
            # Servers leave the stop string out. vLLM names it; asked to keep it, it would keep
            # the end-of-sequence token too.
            if (stop := choice.get("stop_reason")) in sampling.stop:
                text += stop
                finish = "length" if generated == room else "pause"
            completion = Completion(
                text=text,
                finish=finish,
                prompt_tokens=int(usage["prompt_tokens"]),
                generated_tokens=generated,
                cached_tokens=cached_tokens(usage),
            )
        except (LookupError, TypeError, ValueError, AttributeError):
            shown = self._client.quote(json.dumps(reply))
            raise ConnectionError(f"the reply lacks its text or its usage: {shown}") from None
        if is_missing(completion, "messages" in body, sampling.stop, self._config.own_tags):
            raise EmptyReply("the endpoint's reply is empty")
        return self._completed(completion, choice)

    def _completed(self, completion: Completion, choice: dict[str, Any]) -> Completion:
        """For a subclass that reads more of the endpoint's `choice`."""
        return completion

    def _finish(self, choice: dict[str, Any], at_limit: Finish) -> Finish:
        if why := refusal(choice):
            raise Refused(f"the endpoint refused to answer: {self._client.quote(why)}")
        reason = finish_reason(choice)
        ending = FINISH_REASONS.get(reason.lower(), "interrupted")
        if ending == "at_limit":
            return at_limit
        if ending == "finished":
            return "stop"
        failure = Refused if ending == "withheld" else ConnectionError
        raise failure(f'the endpoint ended the answer with "{self._client.quote(reason)}"')
