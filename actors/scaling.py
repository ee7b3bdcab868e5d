"""How many replicas a pool should have, from its own backlog. No I/O."""

import math
from collections import deque

GROW_SECONDS = 2.0


class Scaling:
    """A burst adds no replica and a lull removes none: a replica takes minutes to load."""

    def __init__(self, least: int, most: int, idle_seconds: float) -> None:
        self._least, self._most = least, most
        self._idle_seconds = idle_seconds
        self._history: deque[tuple[float, int]] = deque()
        self.target = least

    def update(self, now: float, backlog: float) -> int:
        """`backlog` is the queued and running work, in full replicas."""
        wanted = min(max(math.ceil(backlog), self._least), self._most)
        self._history.append((now, wanted))
        longest = max(self._idle_seconds, GROW_SECONDS)
        while len(self._history) > 1 and self._history[1][0] <= now - longest:
            self._history.popleft()
        if sustained := self._during(now, GROW_SECONDS):
            self.target = max(self.target, min(sustained))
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
