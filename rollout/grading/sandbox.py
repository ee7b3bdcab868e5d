"""Calls a function in child processes that are killed when it runs away. See `child.py`."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from pickle import PicklingError
from queue import LifoQueue
from typing import Any

import cloudpickle
import psutil

from rollout.config.grader import GraderConfig
from rollout.errors import EngineDied, RequestError, UsageError
from rollout.grading.contract import Overran, Raised

CHILDREN = 2
WALL_PER_CPU_SECOND = 20
"""The backstop for a function that sleeps. A busy machine alone should never reach it."""
START_SECONDS = 300
POLL_SECONDS = 0.05
TRIES = 2


def longest_call_seconds(config: GraderConfig) -> float:
    """Each try may wait for its child to load, and then reach the backstop."""
    return TRIES * (START_SECONDS + config.cpu_seconds * WALL_PER_CPU_SECOND)


class Child:
    def __init__(self, target: str, config: GraderConfig) -> None:
        self._target, self._config = target, config
        self._pipe, theirs = Pipe()
        self._loaded_bytes: int | None = None
        limits = [theirs.fileno(), os.getpid(), config.cpu_seconds, config.memory_mb]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rollout.grading.child", *map(str, limits)],
                stdin=subprocess.DEVNULL,
                stdout=2,  # What the function prints must not mix with our results.
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # So that whatever the function starts is killed with it.
                env=os.environ
                | {
                    "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                    "PYTHONHASHSEED": "0",
                    "PYTHONUNBUFFERED": "1",
                },
            )

    def call(self, arguments: tuple[Any, ...]) -> Any:
        """The function's result, a `Raised` or `Overran`. Raises if the child has gone."""
        if self._loaded_bytes is None:
            self._wait_until_loaded()
        assert self._loaded_bytes is not None
        most_bytes = self._loaded_bytes + self._config.memory_mb * 2**20
        deadline = time.monotonic() + self._config.cpu_seconds * WALL_PER_CPU_SECOND
        self._pipe.send(arguments)
        while not self._pipe.poll(POLL_SECONDS):
            if self._process.poll() is not None:
                raise EOFError
            if time.monotonic() > deadline or self._resident_bytes() > most_bytes:
                return Overran()
        return self._pipe.recv()

    def kill(self) -> int:
        """End the child and all that it started, and return its exit status."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        return self._process.wait()

    def _wait_until_loaded(self) -> None:
        try:
            self._pipe.send_bytes(cloudpickle.dumps((self._target, self._config)))
        except (TypeError, PicklingError) as error:
            raise UsageError(f"grader.name: {self._target} cannot be pickled: {error}") from error
        if not self._pipe.poll(START_SECONDS):
            raise EngineDied(f"the grader did not load within {START_SECONDS} s")
        if failure := self._pipe.recv():
            raise EngineDied(failure.cause)
        self._loaded_bytes = self._resident_bytes()

    def _resident_bytes(self) -> int:
        return psutil.Process(self._process.pid).memory_info().rss


class Sandbox:
    """A pool of children that run `target`, a `module:function`. They start when first needed."""

    def __init__(self, target: str, config: GraderConfig) -> None:
        self._target, self._config = target, config
        self._threads = ThreadPoolExecutor(CHILDREN, thread_name_prefix="grader")
        self._children: dict[int, Child] = {}
        self._free: LifoQueue[int] = LifoQueue()
        for slot in range(CHILDREN):
            self._free.put(slot)
        self._lock = threading.Lock()
        self._closed = False
        self.finished = 0

    def submit(self, *arguments: Any) -> Future[Any]:
        """The future holds the function's result, or `Overran`, or raises `RequestError`."""
        if self._closed:
            raise EngineDied("the grader is closed")
        return self._threads.submit(self._serve, arguments)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for child in self._children.values():
                child.kill()
            self._children.clear()
        self._threads.shutdown()

    def _serve(self, arguments: tuple[Any, ...]) -> Any:
        slot = self._free.get()
        try:
            result = self._call(slot, arguments)
        finally:
            with self._lock:
                self.finished += 1
            self._free.put(slot)
        if isinstance(result, Raised):
            raise RequestError(f'grader "{self._config.name}": {result.cause}')
        return result

    def _call(self, slot: int, arguments: tuple[Any, ...]) -> Any:
        # A child may have been killed from outside, so one death is not blamed on the arguments.
        for _ in range(TRIES):
            child = self._child(slot)
            try:
                result = child.call(arguments)
            except (EOFError, OSError, psutil.NoSuchProcess):
                status = self._replace(slot)
                if status == -signal.SIGPROF:
                    return Overran()
                continue
            if isinstance(result, Overran):
                self._replace(slot)
            return result
        return Raised(f"its process ended with status {status}")

    def _child(self, slot: int) -> Child:
        with self._lock:
            if self._closed:
                raise EngineDied("the grader is closed")
            if slot not in self._children:
                self._children[slot] = Child(self._target, self._config)
            return self._children[slot]

    def _replace(self, slot: int) -> int:
        """Start a successor at once, so that it loads while idle. Returns the old exit status."""
        with self._lock:
            status = self._children.pop(slot).kill() if slot in self._children else 0
        self._child(slot)
        return status
