"""A replica's results, and when they are worth a call. No I/O.

A call costs the scheduler as much as several results do. So a result waits while its cohort is
still running, since nobody could use it. A whole cohort waits a little for others, while the engine
has plenty to do. Neither keeps a place for long that the pool could fill.
"""

import asyncio
from dataclasses import dataclass
from typing import Any

from rollout.core.generation import Completion
from rollout.core.scoring import Scores
from rollout_actors.protocol import Batch, Mail

POLL_SECONDS = 1.0
"""Nothing waits longer, so the journal is never far behind and a hung replica is noticed."""
_PLENTY = 4
"""Whole cohorts wait only while this many times as many requests run."""
_WAITING_SHARE = 0.1
"""Of the time that a cohort took, for how long it may then wait."""
_IDLE_SHARE = 0.1
"""Of a full replica's requests, how many may have ended without the pool knowing."""


@dataclass(slots=True)
class _Cohort:
    size: int
    began: float
    ended: int = 0


class Replies:
    def __init__(self) -> None:
        self._results: list[tuple[int, Any]] = []
        self._due = asyncio.Event()
        self._timers: list[asyncio.TimerHandle] = []
        self._cohorts: dict[int, _Cohort] = {}
        """Of running requests, by ticket."""
        self._running = 0
        self._usable = 0
        """The size of the cohorts that could go on, if the scheduler had these results."""
        self._is_full = False

    def expect(self, mail: Mail) -> None:
        self._running += len(mail.requests)
        self._is_full = mail.is_full
        now = asyncio.get_running_loop().time()
        for tickets in mail.cohorts:
            self._cohorts |= dict.fromkeys(tickets, _Cohort(len(tickets), now))
        self._hurry_if_needed()

    def add(self, ticket: int, result: object) -> None:
        self._results.append((ticket, result))
        self._running -= 1
        cohort = self._cohorts.pop(ticket, None)
        if cohort is None or not isinstance(result, Completion | Scores):
            self.hurry()
        if cohort is None:
            return
        cohort.ended += 1
        if cohort.ended == cohort.size:
            self._usable += cohort.size
            self._hurry_in(_WAITING_SHARE * (asyncio.get_running_loop().time() - cohort.began))
        elif isinstance(result, Completion) and not result.text.strip():
            self._usable += cohort.size  # A blank step is continued, and its cohort waits for that.
        self._hurry_if_needed()

    def hurry(self) -> None:
        self._due.set()

    async def take(self) -> Batch:
        self._hurry_in(POLL_SECONDS)
        try:
            await self._due.wait()
        finally:
            while self._timers:
                self._timers.pop().cancel()
        self._due.clear()
        results, self._results, self._usable = self._results, [], 0
        return results

    def _hurry_in(self, seconds: float) -> None:
        self._timers.append(asyncio.get_running_loop().call_later(seconds, self.hurry))

    def _hurry_if_needed(self) -> None:
        needs_work = _PLENTY * self._usable > self._running
        needs_places = self._is_full and len(self._results) > _IDLE_SHARE * self._running
        if needs_work or needs_places:
            self.hurry()
