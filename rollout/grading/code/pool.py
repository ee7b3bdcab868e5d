"""A fixed number of sandboxes, each with a thread that waits for it."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rollout.grading.code.inside.job import Limits
from rollout.grading.code.sandbox import Sandbox

T = TypeVar("T")


class SandboxPool:
    """Nothing starts until it is used."""

    def __init__(self, size: int, limits: Limits, packages: Sequence[str] = ()) -> None:
        self._sandboxes = [Sandbox(limits, packages) for _ in range(size)]
        self._unclaimed = list(self._sandboxes)
        self._thread = threading.local()
        self._threads = ThreadPoolExecutor(size, "sandbox", initializer=self._claim)

    async def use(self, work: Callable[[Sandbox], T]) -> T:
        """Call `work` in a thread, with a sandbox that it has to itself."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, lambda: work(self._thread.sandbox))

    def close(self) -> None:
        for sandbox in self._sandboxes:
            sandbox.retire()
        self._threads.shutdown(cancel_futures=True)
        for sandbox in self._sandboxes:
            sandbox.close()

    def _claim(self) -> None:
        self._thread.sandbox = self._unclaimed.pop()
