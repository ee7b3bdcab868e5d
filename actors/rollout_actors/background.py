"""An event loop on a thread of its own. The caller's may have one running, as in a notebook."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Background:
    def __init__(self, name: str) -> None:
        self._loop = asyncio.new_event_loop()
        self._is_closed = False
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def call(self, function: Callable[[], T]) -> T:
        """Run a function that blocks, on this thread."""

        async def call() -> T:
            return function()

        return self.submit(call()).result()

    def close(self) -> None:
        """It does not wait, since one of the loop's threads may be hung on storage."""
        self._loop.call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        self._is_closed = True
        self._loop.stop()

    def _run(self) -> None:
        while not self._is_closed:
            # The task that raised it has it as its result, and the others must go on.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        # What still runs was abandoned on purpose, and asyncio would report each task as lost.
        self._loop.set_exception_handler(lambda loop, context: None)
        self._loop.close()
