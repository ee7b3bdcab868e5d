"""A command's two streams: no text on them steers the terminal, and its loss stops no work."""

import contextlib
import errno
import os
import sys
from collections.abc import Container, Iterator
from typing import Any

from rollout.base.printable import InertStream


@contextlib.contextmanager
def guarded_streams() -> Iterator[None]:
    """A closed pipe still raises on standard output, so that `| head` ends a command early."""
    out: Any = InertStream(_Lasting(sys.stdout, (errno.EIO,)))
    messages: Any = InertStream(_Lasting(sys.stderr, (errno.EIO, errno.EPIPE, errno.ENOSPC)))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(messages):
        yield


def discard(stream: Any) -> None:
    """What is still in its buffer would otherwise fail again when Python exits."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class _Lasting:
    """After one of the `losses`, writes go nowhere. A closed terminal gives EIO."""

    def __init__(self, stream: Any, losses: Container[int]) -> None:
        self._stream, self._losses = stream, losses

    def write(self, text: str) -> int:
        with self._outliving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._outliving():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _outliving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in self._losses:
                raise
            discard(self._stream)
