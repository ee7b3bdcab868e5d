"""When the writer flushes, and how long a fault of the storage is borne."""

import asyncio
import logging
from collections.abc import Callable
from typing import TypeVar

from rollout.errors import RunStopped, StorageError
from rollout.store.attempts import RunAttempt, read_attempts
from rollout.store.writer import Writer
from rollout_actors.driver.spending import Spending

log = logging.getLogger("rollout")
T = TypeVar("T")

JOURNAL_SECONDS = 2.0
MAX_COMMIT_SECONDS = 300.0
WORTH_A_SHARD = 0.25
"""This much is committed and not journalled, so that a fast run does not write everything twice."""
COMPARE_SECONDS = 10.0
MIN_HANG_SECONDS = 60.0


class Flusher:
    """The journal makes results durable within seconds, so shards can wait to grow.

    The wait is a twentieth of the run's age: a short run shows rows at once, and a long one does
    not leave tens of thousands of small files.
    """

    def __init__(self, writer: Writer, spending: Spending, patience: float) -> None:
        self._writer = writer
        self._spending = spending
        self._patience = patience
        self._clock = asyncio.get_running_loop().time
        self._began = self._flushed = self._committed = self._compared = self._clock()
        self._attempt: RunAttempt
        self._given_up: RunStopped | None = None
        self._flushing: asyncio.Task[None] | None = None

    @property
    def commit_lag(self) -> float:
        """Seconds since the last commit, while finished problems wait for the next."""
        return self._clock() - self._committed if self._writer.backlog else 0.0

    def poll(self, attempt: RunAttempt) -> None:
        """Start a flush in the background if one is due. Raises what the last one did."""
        self._attempt = attempt
        if self._flushing:
            if not self._flushing.done():
                return
            finished, self._flushing = self._flushing, None
            finished.result()
        now = self._clock()
        full = self._writer.backlog >= 1
        if full or now - self._flushed >= JOURNAL_SECONDS:
            wait = min((now - self._began) / 20, MAX_COMMIT_SECONDS)
            commit = self._writer.backlog >= WORTH_A_SHARD or now - self._committed >= wait
            self._flushing = asyncio.create_task(self._flush(commit))

    async def commit(self, attempt: RunAttempt) -> None:
        """Commit all that has been handed in."""
        if self._flushing:
            running, self._flushing = self._flushing, None
            await running
        self._attempt = attempt
        await self._flush(commit=True)

    async def patiently(self, operation: Callable[[], T]) -> T:
        """Run a storage operation in a thread, again and again while the storage is down."""
        began = self._clock()
        delay = 0.25
        while not self._given_up:
            try:
                async with asyncio.timeout(seconds := max(self._patience, MIN_HANG_SECONDS)):
                    return await asyncio.to_thread(operation)
            except TimeoutError:
                self._given_up = RunStopped(f"the storage has not answered for {seconds:g} s")
            except StorageError as error:
                if self._clock() - began >= self._patience:
                    self._given_up = RunStopped(f"the storage is down: {error}")
                else:
                    log.warning("storage failed, trying again in %g s: %s", delay, error)
                    await asyncio.sleep(delay)
                    delay = min(delay * 2, 4 * JOURNAL_SECONDS)
        raise self._given_up

    async def _flush(self, commit: bool) -> None:
        began = self._flushed = self._clock()
        commit = commit and self._writer.backlog > 0
        await self.patiently(lambda: self._writer.flush(self._attempt, commit))
        if commit:
            self._committed = began
        if self._spending.limited and began - self._compared >= COMPARE_SECONDS:
            self._compared = began
            attempts = await self.patiently(lambda: read_attempts(self._writer.folder))
            self._spending.others = [other for other in attempts if other.id != self._attempt.id]
