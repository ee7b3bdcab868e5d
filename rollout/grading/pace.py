"""Lets long work share its event loop, and short work run straight through."""

import asyncio
import time

TURN_SECONDS = 0.02


class Pace:
    """A request of thousands of outputs must not hold the loop. To yield after each output would
    cost as much as grading it, and would keep every request of a batch waiting for the others."""

    def __init__(self) -> None:
        self._due = 0.0

    async def share(self) -> None:
        if time.monotonic() > self._due:
            self._due = time.monotonic() + TURN_SECONDS
            await asyncio.sleep(0)
