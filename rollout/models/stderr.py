"""Keeps the end of what goes to standard error, native code's and child processes' included."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

KEPT_BYTES = 64 << 10
_STDERR = 2
_QUIET_SECONDS = 0.2
_MOST_WAITS = 10


class StderrTail:
    """All that it captures still goes on to where standard error went before."""

    def __init__(self) -> None:
        self._tail = b""
        self._heard_at = 0.0

    def settled_text(self) -> str:
        """Waits for a pause first, since a process that has just failed may still be writing."""
        for _ in range(_MOST_WAITS):
            if time.monotonic() - self._heard_at > _QUIET_SECONDS:
                break
            time.sleep(_QUIET_SECONDS)
        return self._tail.decode(errors="replace")

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """This process for the length of the block, and for good the children that start in it."""
        usual = os.dup(_STDERR)
        reading, writing = os.pipe()
        threading.Thread(target=self._copy, args=[reading, os.dup(_STDERR)], daemon=True).start()
        os.dup2(writing, _STDERR)
        os.close(writing)
        try:
            yield
        finally:
            os.dup2(usual, _STDERR)
            os.close(usual)
            self._heard_at = time.monotonic()

    def _copy(self, reading: int, onward: int) -> None:
        with open(reading, "rb", buffering=0) as source, open(onward, "wb", buffering=0) as target:
            while data := source.read(KEPT_BYTES):
                self._tail = (self._tail + data)[-KEPT_BYTES:]
                self._heard_at = time.monotonic()
                with contextlib.suppress(OSError):  # A full disk must not block the writers.
                    target.write(data)
