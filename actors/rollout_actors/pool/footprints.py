"""How much of a KV cache a request is expected to take. No I/O."""

from collections import defaultdict
from dataclasses import dataclass

from rollout.core.generation import GenerateRequest
from rollout.core.trace import text_length

FIRST_GUESS = 6144
"""An output's length, until some have ended. Too high a guess leaves the cache empty for longer,
and too low a one has requests preempted."""

_CHARACTERS_PER_TOKEN = 3
_MEMORY = 1 - 1 / 512


def prefix_tokens(request: GenerateRequest) -> float:
    """With its prompt's. Other requests may share them."""
    characters = text_length(request.prefix) + sum(len(m.content) for m in request.messages)
    return characters / _CHARACTERS_PER_TOKEN


@dataclass
class _Lengths:
    total: float = 0.0
    squares: float = 0.0
    doubt: float = 1.0
    """The weight that the first guess still has."""


class Footprints:
    """Estimates the KV-cache tokens that a request's output holds, on average, while it runs.

    A request that generates L tokens holds L / 2 of them on average, for a time in proportion to
    L. So a running request holds E[L^2] / 2E[L]: long outputs count for more than their share.
    The estimate starts high, because short ones finish first.
    """

    def __init__(self) -> None:
        # Single steps and whole solutions differ in their stop strings, and are kept apart.
        self._seen: dict[tuple[str, ...], _Lengths] = defaultdict(_Lengths)

    def output(self, request: GenerateRequest) -> float:
        sampling = request.sampling
        seen = self._seen[sampling.stop]
        longest = min(sampling.max_new_tokens or sampling.max_tokens or FIRST_GUESS, FIRST_GUESS)
        output = seen.doubt * longest + (1 - seen.doubt) * seen.squares / max(seen.total, 1)
        return output / 2

    def observe(self, request: GenerateRequest, generated: int) -> None:
        seen = self._seen[request.sampling.stop]
        seen.doubt *= 1 - 1 / 8
        seen.total = seen.total * _MEMORY + generated
        seen.squares = seen.squares * _MEMORY + generated**2
