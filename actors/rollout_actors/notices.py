"""Carries an engine's warnings from its replica's process to the user's terminal."""

import logging
from collections import deque

REPEAT_SECONDS = 60.0
_MOST_WAITING = 20


class Notices(logging.Handler):
    """In a replica: keeps Rollout's own warnings until its pool collects them."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._waiting: deque[str] = deque(maxlen=_MOST_WAITING)

    def emit(self, record: logging.LogRecord) -> None:
        if not record.exc_info:  # A failure reaches the pool as a fault.
            self._waiting.append(record.getMessage())

    def take(self) -> list[str]:
        return [self._waiting.popleft() for _ in range(len(self._waiting))]


class Repeats:
    """In a pool: what many replicas say at once is shown once."""

    def __init__(self) -> None:
        self._shown: dict[str, float] = {}

    def is_new(self, notice: str, now: float) -> bool:
        self._shown = {said: at for said, at in self._shown.items() if now - at < REPEAT_SECONDS}
        if notice in self._shown:
            return False
        self._shown[notice] = now
        return True
