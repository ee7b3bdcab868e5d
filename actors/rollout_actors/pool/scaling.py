"""How many replicas a pool should have, from its own backlog. No I/O."""

import math
from collections import deque

GROW_SECONDS = 2.0


class PoolScaling:
    """A burst adds no replica and a lull removes none: a replica takes minutes to load."""

    def __init__(self, least: int, most: int, idle_seconds: float) -> None:
        self._least = least
        self._most = most
        self._idle_seconds = idle_seconds
        self._history: deque[tuple[float, int]] = deque()
        self._held_until: float | None = None
        self.target = least

    def update(self, now: float, backlog: float, held: bool = False) -> int:
        """`backlog` is the queued and running work, in full replicas.

        A pool is `held` while one that takes its results is at its maximum and full. Its own work
        then comes in bursts, which more replicas would only finish sooner and then sit idle. So it
        does not grow, and afterwards it at most doubles every `idle_seconds`.
        """
        wanted = min(max(math.ceil(backlog), self._least), self._most)
        self._history.append((now, wanted))
        longest = max(self._idle_seconds, GROW_SECONDS)
        while len(self._history) > 1 and self._history[1][0] <= now - longest:
            self._history.popleft()
        if held:
            self._held_until = now + self._idle_seconds
        sustained = min(self._during(now, GROW_SECONDS), default=0)
        if sustained > self.target and self._held_until is None:
            self.target = sustained
        elif sustained > self.target and now >= (self._held_until or 0):
            self.target = min(sustained, 2 * self.target)
            self._held_until = now + self._idle_seconds
        if recent := self._during(now, self._idle_seconds):
            self.target = min(self.target, max(recent))
        self.target = max(self.target, min(wanted, 1))
        return self.target

    def _during(self, now: float, seconds: float) -> list[int]:
        """What was wanted throughout the last `seconds`; nothing, if they are not over yet."""
        wanted = []
        for moment, count in reversed(self._history):
            wanted.append(count)
            if moment <= now - seconds:
                return wanted
        return []
