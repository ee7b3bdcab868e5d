"""What a replica needs of the engine that it hosts: a generator, a verifier or a grader."""

import asyncio
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

Asked = TypeVar("Asked", contravariant=True)
Result = TypeVar("Result", covariant=True)


class Request(Generic[Result]):
    """The base of every request. It tells a type checker what the request is answered with."""


@dataclass(frozen=True)
class Usage:
    """What a request had cost when it was cancelled. The default is one that had not begun."""

    prompt_tokens: int = 0
    generated_tokens: int | None = 0
    """None from an engine that cannot say."""
    cached_tokens: int | None = None

    @property
    def computed_tokens(self) -> int:
        return self.prompt_tokens - (self.cached_tokens or 0) + (self.generated_tokens or 0)

    @staticmethod
    def carried_by(error: asyncio.CancelledError) -> "Usage":
        carried = (argument for argument in error.args if isinstance(argument, Usage))
        return next(carried, Usage(generated_tokens=None))


@dataclass(frozen=True)
class Capacity:
    requests: int
    """How many requests run at once."""
    tokens: int | None = None
    """The size of the KV cache, where that limits the batch."""
    context: int | None = None
    """The longest request that it holds, where that may depend on its GPU."""


@dataclass(frozen=True)
class Occupancy:
    """How full an engine was at its last step. An engine that knows has it as `occupancy`."""

    running: int = 0
    """Requests in the batch. Any others that it was given wait for a place."""
    cache: float = 0.0
    """The share of the KV cache that they hold, from 0 to 1."""


class Engine(Protocol[Asked, Result]):
    """Built in a worker thread, then used from one event loop, which it must never block."""

    @property
    def capacity(self) -> Capacity: ...

    @property
    def progress(self) -> int:
        """Tokens computed so far, unfinished requests included. If it stands still, we are hung."""
        ...

    async def run(self, request: Asked) -> Result:
        """Serve one request, among many at once. Cancelling the call abandons the request.

        To say what an abandoned request had cost, raise `asyncio.CancelledError(Usage(...))`.

        Raises `RequestError` if the request can never succeed, and `EngineDied` if no request
        can. Any other exception is taken to be transient, and the request is tried again.
        """
        ...

    async def close(self) -> None: ...
