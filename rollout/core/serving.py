"""What a replica needs of the engine that it hosts: a generator, a verifier or a grader."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

Request = TypeVar("Request", contravariant=True)
Result = TypeVar("Result", covariant=True)


@dataclass(frozen=True)
class Capacity:
    requests: int
    """How many requests run at once."""
    tokens: int | None = None
    """The size of the KV cache, where that limits the batch."""
    context: int | None = None
    """The longest request that it holds, where that may depend on its GPU."""


class Engine(Protocol[Request, Result]):
    """Built in a worker thread, then used from one event loop, which it must never block."""

    @property
    def capacity(self) -> Capacity: ...

    @property
    def progress(self) -> int:
        """Tokens computed so far, unfinished requests included. If it stands still, we are hung."""
        ...

    async def run(self, request: Request) -> Result:
        """Serve one request, among many at once. Cancelling the call abandons the request.

        Raises `RequestError` if the request can never succeed, and `EngineDied` if no request
        can. Any other exception is taken to be transient, and the request is tried again.
        """
        ...

    async def close(self) -> None: ...
