"""Runs programs confined. They share no file, process or module with the host or each other."""

import json
import marshal
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO

from rollout.errors import RequestError
from rollout.grading.code import bubblewrap
from rollout.grading.code.inside.job import LINE_BYTES, READY, Files, Job, Limits, Report
from rollout.grading.code.watch import TICK_SECONDS, Limit, Watch

_SERVER = ("-c", "from inside.server import main; main()")
_PATIENCE_SECONDS = 120
_SLOWEST_MACHINE = 50
"""A program that gets less than one part in this many of a core is given up, with no verdict."""
_LIMIT_SIGNALS: dict[int, Limit] = {-signal.SIGPROF: "time", -signal.SIGXFSZ: "output"}
_LOG_BYTES = 2000


class SandboxFault(RequestError):
    """The sandbox failed, which says nothing of the program."""


@dataclass(frozen=True)
class Ran:
    status: int | None
    """The exit status, or minus the signal. None if the sandbox had to be ended."""
    overran: Limit | None
    completed: bool
    """Whether its tests, or the call of its function, ran to their end."""
    stdout: str
    test_line: int
    """The line of the tests that ran last, or 0."""
    report: Report

    @property
    def was_killed(self) -> bool:
        """As happens when the whole machine lacks memory, which is no fault of the program."""
        return self.status == -signal.SIGKILL


class Sandbox:
    """Runs one job at a time, for one thread. It starts when needed, and again after a fault."""

    def __init__(self, limits: Limits, packages: Sequence[str] = ()) -> None:
        self._limits = limits
        self._packages = packages
        self._server: _Server | None = None
        self._is_retired = False

    def run(self, job: Job) -> Ran:
        """Raises `SandboxFault` if the sandbox fails, and a new one does too."""
        with suppress(SandboxFault):
            ran = self._run_once(job)
            if not ran.was_killed:
                return ran
        return self._run_once(job)

    def retire(self) -> None:
        """From any thread. A job that is running ends in a fault, as do all later ones."""
        self._is_retired = True
        if server := self._server:
            server.process.kill()

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None

    def _run_once(self, job: Job) -> Ran:
        if self._is_retired:
            raise SandboxFault("the sandbox was closed")
        try:
            self._server = self._server or _Server(self._packages)
            ran = self._server.run(job, self._limits)
        except OSError as error:
            said = self._server.said() if self._server else ""
            self.close()
            raise SandboxFault(f"the sandbox failed: {said or error}") from error
        if ran.status is None:
            self.close()
        return ran


class _Server:
    process: subprocess.Popen[bytes]

    def __init__(self, packages: Sequence[str]) -> None:
        options = bubblewrap.options(packages)
        with ExitStack() as stack:
            self._log = stack.enter_context(_memory_file())
            self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            stack.enter_context(self._socket)
            with theirs:
                arguments = (*_SERVER, str(theirs.fileno()))
                self.process = bubblewrap.start_python(
                    options, arguments, self._log, [theirs.fileno()]
                )
            stack.callback(self.process.wait)
            stack.callback(self.process.kill)
            self._receive(_PATIENCE_SECONDS)
            self.close = stack.pop_all().close

    def run(self, job: Job, limits: Limits) -> Ran:
        mark = secrets.token_hex(16)
        with ExitStack() as stack:
            files = [stack.enter_context(_memory_file()) for _ in Files._fields]
            request, stdout, reported = files
            marshal.dump((tuple(job), tuple(limits), mark), request)
            request.seek(0)
            socket.send_fds(self._socket, [READY], [file.fileno() for file in files])
            status, overran = self._wait(limits)
            line, report = _read_report(reported)
            return Ran(
                status=status,
                overran=overran,
                completed=status == 0 and report.mark == mark,
                stdout=_tail(stdout, limits.file_bytes),
                test_line=line,
                report=report,
            )

    def said(self) -> str:
        return _tail(self._log, _LOG_BYTES).strip().rpartition("\n")[2]

    def _wait(self, limits: Limits) -> tuple[int | None, Limit | None]:
        watch = Watch(self.process.pid, limits)
        deadline = time.monotonic() + _PATIENCE_SECONDS + _SLOWEST_MACHINE * limits.cpu_seconds
        while time.monotonic() < deadline:
            try:
                status = int(self._receive(TICK_SECONDS))
            except TimeoutError:
                if overran := watch.tick():
                    return None, overran
                continue
            self._receive(_PATIENCE_SECONDS)  # All that the program started has now ended.
            return status, _LIMIT_SIGNALS.get(status)
        raise OSError("the machine is too busy to run a program")

    def _receive(self, seconds: float) -> bytes:
        self._socket.settimeout(seconds)
        if message := self._socket.recv(64):
            return message
        raise OSError(self.said() or "it ended")


def _memory_file() -> IO[bytes]:
    return open(os.memfd_create("sandbox"), "w+b")


def _tail(file: IO[bytes], most: int) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), min(size, most), max(0, size - most)).decode(errors="replace")


def _read_report(file: IO[bytes]) -> tuple[int, Report]:
    """The program may have written anything there."""
    file.seek(0)
    line = int.from_bytes(file.read(LINE_BYTES))
    try:
        fields = json.loads(file.read())
    except (ValueError, RecursionError):
        return line, Report()
    match fields:
        case [str(), str(), str(), str() | None]:
            return line, Report(*fields)
    return line, Report()
