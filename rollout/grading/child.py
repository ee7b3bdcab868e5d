"""The process that a `Sandbox` starts: it loads one function and answers calls to it.

Each call runs on the main thread under a CPU timer whose signal has no handler, so the kernel ends
the process even inside a long multiplication that Python could not interrupt.
"""

import os
import resource
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from rollout.base.plugins import load
from rollout.base.printable import InertStream
from rollout.errors import UsageError
from rollout.grading.contract import Grade, Overran, Raised, checked_grade


def serve(pipe: Connection, cpu_seconds: float, memory_mb: int) -> None:
    sys.stdout, sys.stderr = InertStream(sys.stdout), InertStream(sys.stderr)
    try:
        target, config = pipe.recv()
        function = load("grader.name", target)
    except (UsageError, ImportError) as error:
        pipe.send(Raised(str(error)))
        return
    if isinstance(function, type):
        function = function(config).grade
    # The parent watches resident memory. This stops one huge allocation between two of its looks,
    # where the system enforces it: macOS does not.
    with suppress(ValueError, OSError):
        most = psutil.Process().memory_info().vms + 2 * memory_mb * 2**20
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    pipe.send(None)
    while True:
        arguments = pipe.recv()
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        result = call(function, arguments)
        signal.setitimer(signal.ITIMER_PROF, 0)
        pipe.send(result)


def call(function: Any, arguments: tuple[Any, ...]) -> Grade | bool | Raised | Overran | None:
    try:
        result = function(*arguments)
    except MemoryError:
        return Overran()
    except BaseException as error:
        return Raised(cause_of(error))
    if result is None or isinstance(result, bool):
        return result
    try:
        return checked_grade(result)
    except TypeError as error:
        return Raised(str(error))


def cause_of(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(frame.filename)}, line {frame.lineno}"
    return f"{type(error).__name__}: {str(error)[:500]} ({where})"


def end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    descriptor, parent_id, seconds, megabytes = sys.argv[1:]
    os.set_inheritable(int(descriptor), False)
    threading.Thread(target=end_with, args=(int(parent_id),), daemon=True).start()
    with suppress(EOFError, OSError):
        serve(Connection(int(descriptor)), float(seconds), int(megabytes))
    os.killpg(os.getpid(), signal.SIGKILL)
