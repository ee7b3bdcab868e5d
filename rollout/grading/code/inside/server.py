"""An interpreter that has started already, and forks for each job.

The server never reads a job, so each starts from the same memory. Its child, the keeper, makes the
job's namespaces and files. The keeper's child runs the program, and can reach neither of them.
"""

import gc
import importlib
import marshal
import os
import random
import resource
import signal
import site
import socket
import sys
from typing import NoReturn

from . import harness, kernel
from .job import NOBODY, READY, STDERR, STDIN, STDOUT, Files, Job, Limits

_PRELOADED = ("bisect", "collections", "functools", "heapq", "itertools", "math", "re", "string")
_OWN_PROCESSES = 2
_STACK_BYTES = 120 << 20


def main() -> None:
    host = socket.socket(fileno=int(sys.argv.pop()))
    call_filter = kernel.call_filter()
    kernel.forbid_inspection()
    _prepare_interpreter()
    host.send(READY)
    while descriptors := socket.recv_fds(host, 1, len(Files._fields))[1]:
        keeper = kernel.fork_apart()
        if not keeper:
            _keep(host, Files(*descriptors), call_filter)
            return
        for descriptor in descriptors:
            os.close(descriptor)
        if os.waitpid(keeper, 0)[1]:
            sys.exit("a program's keeper failed")
        host.send(READY)


def _prepare_interpreter() -> None:
    for name in _PRELOADED:
        importlib.import_module(name)
    site.setquit()
    sys.set_int_max_str_digits(0)  # The published sets are older than this limit.
    # Limits act by signals. And a program can send its keeper only those that have a handler.
    for number in (signal.SIGPROF, signal.SIGXFSZ, signal.SIGCHLD, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    gc.freeze()


def _keep(host: socket.socket, files: Files, call_filter: bytes) -> None:
    """Returns only in the program's process, so that a script ends as in any interpreter."""
    with open(files.job, "rb") as file:
        job_fields, limit_fields, mark = marshal.load(file)
    job, limits = Job(*job_fields), Limits(*limit_fields)
    stdin = job.stdin.encode(errors="replace")
    kernel.mount_scratch("/tmp", limits.scratch_bytes + len(stdin))
    os.chdir("/tmp")
    os.umask(0)
    with open(STDIN, "wb") as file:
        file.write(stdin)
    stdout = os.open(STDOUT, os.O_RDWR | os.O_CREAT, 0o666)
    failure, on_failure = os.pipe()
    if program := os.fork():
        os.close(on_failure)
        if os.read(failure, 1):
            os._exit(1)
        _report_end(host, program, stdout, files.stdout)
    try:
        host.close()
        os.dup2(os.open(STDIN, os.O_RDONLY), 0)
        os.dup2(os.open(STDOUT, os.O_WRONLY | os.O_APPEND), 1)
        stderr = os.open(STDERR, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        _confine(limits, call_filter)
        os.dup2(stderr, 2)
    except BaseException as error:
        print(error, file=sys.stderr, flush=True)
        os.write(on_failure, b"!")
        os._exit(1)
    os.closerange(3, files.report)
    os.closerange(files.report + 1, 64)
    random.seed(0)
    harness.run(job, mark, files.report)


def _confine(limits: Limits, call_filter: bytes) -> None:
    os.setsid()
    if os.getuid() == 0:
        os.setgroups([])
        os.setresgid(NOBODY, NOBODY, NOBODY)
        os.setresuid(NOBODY, NOBODY, NOBODY)
        kernel.forbid_inspection()  # A change of user resets it.
        processes = limits.processes
    else:
        processes = limits.processes + _OWN_PROCESSES
    for kind, most in (
        (resource.RLIMIT_AS, limits.memory_bytes),
        (resource.RLIMIT_NPROC, processes),
        (resource.RLIMIT_FSIZE, limits.file_bytes),
        (resource.RLIMIT_STACK, _STACK_BYTES),
        (resource.RLIMIT_NOFILE, 128),
        (resource.RLIMIT_CORE, 0),
    ):
        allowed = resource.getrlimit(kind)[1]
        if allowed != resource.RLIM_INFINITY:
            most = min(most, allowed)
        resource.setrlimit(kind, (most, most))
    kernel.drop_privileges(call_filter)
    signal.setitimer(signal.ITIMER_PROF, limits.cpu_seconds)


def _report_end(host: socket.socket, program: int, stdout: int, hosts_copy: int) -> NoReturn:
    ended, status = os.wait()
    while ended != program:  # The keeper inherits the program's orphans.
        ended, status = os.wait()
    os.sendfile(hosts_copy, stdout, 0, os.fstat(stdout).st_size)
    host.send(str(os.waitstatus_to_exitcode(status)).encode())
    os._exit(0)
