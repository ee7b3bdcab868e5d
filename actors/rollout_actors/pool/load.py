"""How full a replica is, and how full it may be. No I/O.

An engine cannot say how far its requests will grow, and the pool cannot know how an engine lays
out its cache. So a replica is as full as the worse of two views: the room that its requests are
expected to need, and the room that its engine says they hold.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from rollout.serving import Capacity, Occupancy

QUEUE_FACTOR = 1.25
"""A replica is sent more than it runs at once, so that its batch refills with no round trip."""
CACHE_CEILING = 0.9
"""The rest is for running requests to grow into, so that few are preempted."""
REGROW_SECONDS = 300.0

_SHRINK = 0.7


class Fill:
    """How many batches a replica is sent. A pool and its replicas share one.

    A batch that was shrunk grows again by a step after a quiet spell. If the engine then dies of
    it again, the next spell is four times as long, since each try costs a replica's start.
    """

    def __init__(self) -> None:
        self.batches = QUEUE_FACTOR
        self._spell = REGROW_SECONDS
        self._served_seconds = 0.0
        self._has_regrown = False

    def lower(self) -> None:
        self.batches = max(_SHRINK * self.batches, QUEUE_FACTOR / 8)
        if self._has_regrown:
            self._spell *= 4
        self._served_seconds, self._has_regrown = 0.0, False

    def restore(self) -> None:
        self.batches = QUEUE_FACTOR

    def served(self, seconds: float) -> None:
        """A full replica has lived for this much longer."""
        self._served_seconds += seconds
        if self.batches < QUEUE_FACTOR and self._served_seconds >= self._spell:
            self.batches = min(self.batches / _SHRINK, QUEUE_FACTOR)
            self._served_seconds, self._has_regrown = 0.0, True


@dataclass(slots=True)
class _Shared:
    requests: int = 0
    tokens: float = 0.0


class Holdings:
    """What a replica's requests hold of its KV cache.

    A problem's requests mostly continue one text, so only the longest of its prefixes counts.
    Where they do not, the engine's report makes up the difference.
    """

    def __init__(self) -> None:
        self.tokens = 0.0
        """Expected, on average over the requests' lives."""
        self._reported: Occupancy | None = None
        self._least_share = 0.0
        """Of the cache, for each request: the least reported since the cache was last full."""
        self._requests = 0
        self._prefixes: dict[Hashable, _Shared] = {}

    def add(self, problem: Hashable, prefix: float, output: float) -> None:
        self._requests += 1
        self.tokens += output
        if prefix:
            shared = self._prefixes.get(problem) or self._prefixes.setdefault(problem, _Shared())
            shared.requests += 1
            if prefix > shared.tokens:
                self.tokens += prefix - shared.tokens
                shared.tokens = prefix

    def remove(self, problem: Hashable, prefix: float, output: float) -> None:
        self._requests -= 1
        self.tokens -= output
        if prefix:
            shared = self._prefixes[problem]
            shared.requests -= 1
            if not shared.requests:
                self.tokens -= self._prefixes.pop(problem).tokens
        if not self._requests:
            self.tokens = 0.0

    def report(self, occupancy: Occupancy | None) -> None:
        self._reported = occupancy
        if occupancy and occupancy.running:
            share = occupancy.cache / occupancy.running
            if occupancy.cache >= CACHE_CEILING or share < self._least_share:
                self._least_share = share

    def load(self, capacity: Capacity, fill: Fill) -> float:
        """1 is a full batch, and a short queue behind it."""
        requests = self._requests
        if not (requests and capacity.tokens):
            return requests / capacity.requests / fill.batches
        expected = self.tokens / capacity.tokens
        load = max(requests / capacity.requests, expected) / fill.batches
        if (reported := self._reported) is None:
            return load
        waiting = max(0, requests - reported.running)
        held = reported.cache + waiting * max(expected / requests, self._least_share)
        return max(load, held / CACHE_CEILING)
