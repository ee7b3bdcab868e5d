"""Ends a process's children when it ends, even by `kill -9`, so that none is left holding a GPU.

The guard is a small process that reads process ids from a pipe. When the pipe closes, as it does
however its owner ends, the guard kills those processes and their descendants.
"""

import contextlib
import multiprocessing
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator

import psutil


class Guard:
    def __init__(self) -> None:
        command = [sys.executable, "-P", __file__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
        self.children: list[int] = []

    @contextlib.contextmanager
    def adopting(self) -> Iterator[None]:
        """Guard each `multiprocessing` child that starts in this block, from when it starts."""
        known = set(multiprocessing.active_children())
        done = threading.Event()

        def watch() -> None:
            assert self._process.stdin
            last = False
            while not last:
                last = done.wait(0.1)
                for child in set(multiprocessing.active_children()) - known:
                    assert child.pid
                    known.add(child)
                    self.children.append(child.pid)
                    self._process.stdin.write(b"%d\n" % child.pid)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def close(self) -> None:
        """Kill the children that still run."""
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()


def _stand_guard() -> None:
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_IGN)
    children = []
    for line in sys.stdin:
        with contextlib.suppress(psutil.NoSuchProcess):
            children.append(psutil.Process(int(line)))  # psutil notices if the id is reused.
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [child, *child.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


if __name__ == "__main__":
    _stand_guard()
