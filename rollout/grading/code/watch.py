"""The limits that hold for all of a program's processes together, enforced from outside."""

from contextlib import suppress
from typing import Literal

import psutil

from rollout.grading.code.inside.job import Limits

Limit = Literal["time", "memory", "output"]

TICK_SECONDS = 0.05
_WANTS_TO_RUN = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


class Watch:
    """A program's time is what it computes and what it sleeps. Waiting for a core is free."""

    def __init__(self, sandbox_pid: int, limits: Limits) -> None:
        self._sandbox_pid = sandbox_pid
        self._limits = limits
        self._computed = 0.0
        self._slept = 0.0

    def tick(self) -> Limit | None:
        """The limit that has been passed, if any. Call it once in `TICK_SECONDS`."""
        processes = self._processes()
        if len(processes) < 2:  # The program has yet to start, or has ended.
            return None
        computed, memory, is_awake = 0.0, 0, False
        # Parents come first, so a child that is reaped meanwhile is not counted twice.
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                computed += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
                is_awake = is_awake or _is_awake(process)
        if not is_awake and computed <= self._computed:
            self._slept += TICK_SECONDS
        self._computed = computed
        if memory > self._limits.memory_bytes:
            return "memory"
        return "time" if computed + self._slept > self._limits.cpu_seconds else None

    def _processes(self) -> list[psutil.Process]:
        """The keeper and all below it. The server's times are those of earlier programs."""
        try:
            return psutil.Process(self._sandbox_pid).children(recursive=True)[1:]
        except psutil.NoSuchProcess:
            return []


def _is_awake(process: psutil.Process) -> bool:
    return any(psutil.Process(each.id).status() in _WANTS_TO_RUN for each in process.threads())
