"""The requests of one problem: their seeds and keys, their replay, and their cancellation."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from rollout.base.hashing import digest, hash63
from rollout.config.fingerprint import identity
from rollout.config.generator import GeneratorConfig
from rollout.config.run import RunConfig
from rollout.core.generation import Completion, GenerateRequest, Prefix, Sampling
from rollout.core.messages import Message
from rollout.core.outcome import Result
from rollout.core.scoring import ScoreRequest

Submit = Callable[[str, Any], asyncio.Future[Any]]
"""Sends a request to the pool that has a role."""
Journal = Callable[[str, Result], None]
"""Hands a finished request to the journal."""

_UNTIL_REASONING_ENDS = (
    *("</think>", "[/THINK]", "</seed:think>", "</thought>"),
    "<|end|><|start|>assistant<|channel|>final<|message|>",
)
"""Stands for any closing tag in a request's key. Stored runs depend on it, so it never changes."""


class GeneratorRole:
    """What a run's requests to one generator have in common."""

    def __init__(self, name: str, config: GeneratorConfig) -> None:
        self.name = name
        self.identity = identity(config)
        self.tokenizer = f"{config.model}@{config.revision}"
        self.tags = config.own_tags
        self.sampling = Sampling(
            temperature=config.temperature,
            top_p=config.top_p,
            top_k=config.top_k,
            min_p=config.min_p,
            repetition_penalty=config.repetition_penalty,
            max_tokens=config.max_tokens,
            stop=tuple(config.stop),
            template_options=config.template_options,
        )


class Roles:
    """Worked out once for a run, and shared by its problems."""

    def __init__(self, config: RunConfig) -> None:
        self.generator = GeneratorRole("generator", config.generator)
        self.completer = self.generator
        if config.completer:
            self.completer = GeneratorRole("completer", config.completer)
        self.teacher = self.generator
        if config.teacher:
            self.teacher = GeneratorRole("teacher", config.teacher)
        self.tags = tuple(
            dict.fromkeys(self.generator.tags + self.completer.tags + self.teacher.tags)
        )
        """The reasoning tags of the run's models, the generator's first."""
        self.verifier = identity(config.verifier)


def score_key(verifier: str, request: ScoreRequest) -> str:
    shape = f"{request.finished} {len(request.known)}"
    return digest(verifier, shape, request.problem, *request.steps)


class Calls:
    def __init__(
        self, scope: str, submit: Submit, record: Journal, replay: Mapping[str, Result]
    ) -> None:
        """`scope` is the run's seed and the problem's id, from which every seed follows."""
        self._scope = scope
        self._submit = submit
        self._record = record
        self._replay = replay
        self._open: set[asyncio.Future[Any]] | None = set()

    def generate(
        self,
        role: GeneratorRole,
        messages: tuple[Message, ...],
        prefix: Prefix,
        sampling: Sampling,
        places: Iterable[str],
        offsets: bool = False,
        closing: str | None = None,
    ) -> list[tuple[str, asyncio.Future[Completion]]]:
        """Start one request for each place in the tree, and give its key and its result.

        The requests also pause at `closing`, the tag that ends the reasoning which `prefix` is in.
        """
        stop = sampling.stop
        if closing:
            sampling = dataclasses.replace(sampling, stop=(*stop, closing))
            stop += _UNTIL_REASONING_ENDS
        varying = f"{sampling.temperature!r} {sampling.max_new_tokens} {stop!r} {prefix.opened}"
        turns = (part for message in messages for part in message)
        shared = digest(role.identity, varying, prefix.text, prefix.ids, *turns)
        started = []
        for place in places:
            seed = hash63(f"{place} {self._scope}")
            key = digest(f"{shared} {seed}")
            request = GenerateRequest(messages, sampling, seed, prefix, offsets)
            started.append((key, self.start(role.name, request, key)))
        return started

    def start(self, role: str, request: Any, key: str | None = None) -> asyncio.Future[Any]:
        """A request with a key is journalled, and is never made twice."""
        if self._open is None:
            raise asyncio.CancelledError
        if key is not None and key in self._replay:
            future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
            future.set_result(self._replay[key])
            return future
        future = self._submit(role, request)
        self._open.add(future)
        future.add_done_callback(partial(self._finished, key, request))
        return future

    def close(self) -> None:
        """Abandon whatever is still running, as when one request has failed the problem."""
        still_open, self._open = self._open or (), None
        for future in still_open:
            future.cancel()

    def _finished(self, key: str | None, request: Any, future: asyncio.Future[Any]) -> None:
        failed = future.cancelled() or future.exception() is not None
        if self._open is None:
            return
        self._open.discard(future)
        if key is None or failed:
            return
        result = future.result()
        if isinstance(result, Completion) and result.finish != "pause" and not request.offsets:
            result = dataclasses.replace(result, ids=b"") if result.ids else result
        self._record(key, result)
