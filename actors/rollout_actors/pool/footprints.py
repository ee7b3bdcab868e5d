"""How much of a KV cache a request is expected to take. No I/O."""

from collections import defaultdict
from dataclasses import dataclass

from rollout.core.generation import GenerateRequest
from rollout.core.trace import text_length

FIRST_GUESS = 4096
"""An output's length, until some have ended. Too high a guess leaves the cache empty for longer,
and too low a one has requests preempted."""

_LONGEST = 32_768
_CHARACTERS_PER_TOKEN = 3
_MEMORY = 1 - 1 / 512


def prefix_tokens(request: GenerateRequest) -> float:
    """With its prompt's. Other requests may share them."""
    characters = text_length(request.prefix)
    for message in request.messages:
        characters += len(message.content)
    return characters / _CHARACTERS_PER_TOKEN


@dataclass
class _Lengths:
    count: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    doubt: float = 1.0
    """The weight that the first guess still has."""


class Footprints:
    """Estimates the KV-cache tokens that a request's output holds, on average, while it runs.

    A request that generates L tokens holds L / 2 of them on average, for a time in proportion to
    L. So a running request holds E[L^2] / 2E[L]: long outputs count for more than their share.
    Short ones finish first, so the estimate starts high, and stays so while few requests end.
    """

    def __init__(self) -> None:
        # Single steps and whole solutions differ in their stop strings, and are kept apart.
        self._seen: dict[tuple[str, ...], _Lengths] = defaultdict(_Lengths)

    def output(self, request: GenerateRequest, unfinished: float = 0.0) -> float:
        """`unfinished` is the tokens that running requests have generated so far."""
        sampling = request.sampling
        seen = self._seen[sampling.stop]
        limit = sampling.max_new_tokens or sampling.max_tokens or _LONGEST
        guess = min(limit, FIRST_GUESS)
        length = seen.doubt * guess + (1 - seen.doubt) * seen.squares / max(seen.total, 1)
        tokens_per_ending = (seen.total + unfinished) / (seen.count + 1)
        return min(limit, _LONGEST, max(length, tokens_per_ending)) / 2

    def observe(self, request: GenerateRequest, generated: int) -> None:
        seen = self._seen[request.sampling.stop]
        seen.doubt *= 1 - 1 / 8
        seen.count = seen.count * _MEMORY + 1
        seen.total = seen.total * _MEMORY + generated
        seen.squares = seen.squares * _MEMORY + generated**2
