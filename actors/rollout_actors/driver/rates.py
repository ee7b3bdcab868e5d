"""How fast each pool has been of late. No I/O."""

from collections import deque

from rollout_actors.driver.driver import Progress

_WINDOW_SECONDS = 20.0


class TokenRates:
    def __init__(self) -> None:
        self._recent: deque[tuple[float, Progress]] = deque()

    def update(self, now: float, progress: Progress) -> dict[str, float]:
        """Tokens a second, by role."""
        self._recent.append((now, progress))
        while self._recent[0][0] < now - _WINDOW_SECONDS:
            self._recent.popleft()
        then, before = self._recent[0]
        rates = {}
        for role, pool in progress.pools.items():
            earlier = before.pools[role].tokens if role in before.pools else 0
            rates[role] = max(pool.tokens - earlier, 0) / max(now - then, 0.5)
        return rates
