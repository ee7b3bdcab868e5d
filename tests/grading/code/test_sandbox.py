"""Every runaway program here is finite, so a limit that fails harms nothing."""

import asyncio
import os
import signal
import socket
import threading
from contextlib import closing

import psutil
import pytest

from rollout.config.grader import GraderConfig
from rollout.errors import UsageError
from rollout.grading.code.grader import Code
from rollout.grading.code.inside.job import Job, Limits
from rollout.grading.code.pool import SandboxPool
from rollout.grading.code.sandbox import Sandbox, SandboxFault

LIMITS = Limits(cpu_seconds=20, memory_bytes=256 << 20, file_bytes=1 << 20, scratch_bytes=4 << 20)
BRIEF = LIMITS._replace(cpu_seconds=0.3)
FORKS = """
import os, time
for count in range({most}):
    try:
        child = os.fork()
    except OSError:
        break
    if not child:
        {work}
        os._exit(0)
print(count)
"""
MANY_PROCESSES = FORKS.format(most=200, work="time.sleep(15)")
MUCH_MEMORY = "blocks = [b'x' * (50 << 20) for _ in range(20)]"
MUCH_OUTPUT = "for _ in range(100_000): print('x' * 1000)"


@pytest.fixture
def sandbox():
    with closing(Sandbox(LIMITS)) as sandbox:
        yield sandbox


def servers():
    started = (child for child in psutil.Process().children() if child.name() == "bwrap")
    return [server for each in started for server in each.children()]


def test_a_hosts_file_can_be_neither_read_nor_written(sandbox, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("hidden")
    secret.chmod(0o666)
    for program in (f"open({str(secret)!r})", f"open({str(secret)!r}, 'w')", f"open({__file__!r})"):
        assert sandbox.run(Job(program)).report.error.startswith("FileNotFoundError")
    own = f"import os; os.makedirs({str(tmp_path)!r}); open({str(secret)!r}, 'w').write('changed')"
    sandbox.run(Job(own))
    assert secret.read_text() == "hidden"


def test_only_the_scratch_folder_can_be_written(sandbox):
    program = """
import inside, os
folders = ["/", "/dev", "/usr/lib", os.path.dirname(os.__file__), *inside.__path__, "/tmp"]
print([folder for folder in folders if os.access(folder, os.W_OK)])
"""
    assert sandbox.run(Job(program)).stdout == "['/tmp']\n"


def test_a_hosts_variable_and_open_file_are_not_passed_on(sandbox, monkeypatch, tmp_path):
    monkeypatch.setenv("ROLLOUT_SECRET", "hidden")
    with (tmp_path / "open").open("w") as file:
        os.set_inheritable(file.fileno(), True)
        shown = sandbox.run(Job("import os; print(os.environ)")).stdout
        counted = sandbox.run(Job("import os; print(sum(map(os.path.exists, range(1024))))"))
    assert "PYTHONHASHSEED" in shown and "hidden" not in shown
    assert counted.stdout == "4\n"  # The standard streams, and its report.


@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
def test_a_hosts_server_cannot_be_reached(sandbox, family):
    address = ("127.0.0.1", 0) if family == "AF_INET" else f"\0rollout-test-{os.getpid()}"
    with socket.socket(getattr(socket, family)) as server:
        server.bind(address)
        server.listen()
        server.setblocking(False)
        program = f"import socket; socket.socket(socket.{family}).connect({server.getsockname()!r})"
        error = sandbox.run(Job(program)).report.error
        assert error.startswith(("PermissionError", "ConnectionRefusedError"))
        with pytest.raises(BlockingIOError):
            server.accept()
        with socket.socket(server.family) as client:  # From outside, it can.
            client.connect(server.getsockname())
        server.setblocking(True)
        server.accept()[0].close()


def test_programs_share_no_file_process_or_module(sandbox):
    program = """
import builtins, math, os, random, subprocess, sys
print(sorted(os.listdir()), os.getpid(), math.pi, sum([1]), "decimal" in sys.modules)
print(random.random(), hash("text"), os.environ.get("LEFT"), flush=True)
import decimal
math.pi = builtins.sum = os.environ["LEFT"] = "changed"
open("left", "w").close()
sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(15)"]
subprocess.Popen(sleeper, start_new_session=True)
"""
    before = servers()
    first, second = sandbox.run(Job(program)), sandbox.run(Job(program))
    assert (first.status, first.stdout) == (0, second.stdout)
    [server] = set(servers()) - set(before)
    assert server.children(recursive=True) == []


def test_a_program_has_no_privileges(sandbox):
    program = """
import ctypes, os
libc = ctypes.CDLL(None)
print(os.getuid() != 0, libc.mount(b"tmpfs", b"/tmp", b"tmpfs", 0, b""), libc.unshare(0x10000000))
"""
    assert sandbox.run(Job(program)).stdout == "True -1 -1\n"


def test_memory_is_limited_in_one_process_and_over_all(sandbox):
    assert sandbox.run(Job(MUCH_MEMORY)).report.error == "MemoryError"
    spread = FORKS.format(most=8, work="block = b'x' * (60 << 20); time.sleep(15)") + "os.wait()"
    assert sandbox.run(Job(spread)).overran == "memory"
    assert sandbox.run(Job("import os; os.memfd_create('uncounted')")).report.error


def test_processes_are_limited_for_root_too():
    with closing(Sandbox(LIMITS._replace(memory_bytes=2 << 30))) as sandbox:
        assert int(sandbox.run(Job(MANY_PROCESSES)).stdout) == LIMITS.processes - 1


def test_output_and_files_are_limited(sandbox):
    assert sandbox.run(Job(MUCH_OUTPUT)).overran == "output"
    assert (
        sandbox.run(Job(f"import sys\nsys.stdout = sys.stderr\n{MUCH_OUTPUT}")).overran == "output"
    )
    files = "import pathlib\nfor n in range({}): pathlib.Path(str(n)).write_bytes(bytes({}))"
    for program in (files.format(100, 500_000), files.format(10_000, 0)):
        assert "No space left" in sandbox.run(Job(program)).report.error


@pytest.mark.parametrize(
    "work",
    [
        "while time.process_time() < 20: pass",
        "signal.setitimer(signal.ITIMER_PROF, 0)\nwhile time.process_time() < 20: pass",
        "time.sleep(20)",
    ],
)
def test_time_is_limited(work):
    with closing(Sandbox(BRIEF)) as sandbox:
        assert sandbox.run(Job(f"import signal, time\n{work}")).overran == "time"


def test_waiting_for_a_core_costs_a_program_nothing():
    """It shares one core with three others, so it takes longer than its limit by the clock."""
    core = min(os.sched_getaffinity(0))
    program = f"""
import os, threading, time
os.sched_setaffinity(0, [{core}])
def work():
    while time.process_time() < 0.2: pass
threading.Thread(target=work).start()
"""

    async def run_all(pool):
        return await asyncio.gather(*(pool.use(lambda s: s.run(Job(program))) for _ in range(4)))

    with closing(SandboxPool(4, BRIEF._replace(cpu_seconds=0.4))) as pool:
        assert [(ran.status, ran.overran) for ran in asyncio.run(run_all(pool))] == [(0, None)] * 4


def test_the_pool_keeps_its_size():
    together = threading.Barrier(2, timeout=60)
    runaways = [MUCH_MEMORY, MANY_PROCESSES, MUCH_OUTPUT, "import time; time.sleep(20)"] * 2

    def answer(sandbox):
        together.wait()
        return sandbox.run(Job("print(1)")).stdout

    async def run_all(pool):
        await asyncio.gather(*(pool.use(lambda s, p=each: s.run(Job(p))) for each in runaways))
        return await asyncio.gather(pool.use(answer), pool.use(answer))

    before = set(servers())
    with closing(SandboxPool(2, BRIEF)) as pool:
        assert asyncio.run(run_all(pool)) == ["1\n", "1\n"]
        started = set(servers()) - before
        assert [server.children() for server in started] == [[], []]
    assert set(servers()) == before


def test_a_sandbox_that_dies_is_replaced_and_the_program_runs_again(sandbox):
    before = set(servers())
    sandbox.run(Job(""))
    [server] = set(servers()) - before
    server.send_signal(signal.SIGKILL)
    assert sandbox.run(Job("print(1)")).stdout == "1\n"


@pytest.mark.parametrize("script", [None, "echo 'bwrap: No permissions' >&2; exit 1"])
def test_without_a_working_bubblewrap_nothing_runs(script, sandbox, tmp_path, monkeypatch):
    if script:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    cause = "No permissions" if script else "no bwrap"
    with pytest.raises(UsageError, match=f"{cause}.*apt-get install bubblewrap"):
        Code.check(GraderConfig("code"))
    with pytest.raises(SandboxFault):
        sandbox.run(Job(f"open({str(tmp_path / 'ran')!r}, 'w')"))
    assert not (tmp_path / "ran").exists()


def test_a_package_that_is_missing_or_incomplete_is_refused():
    with pytest.raises(UsageError, match="import no_such_package"):
        Code.check(GraderConfig("code", packages=("no_such_package",)))
    with pytest.raises(UsageError, match="No module named 'markupsafe'"):
        Code.check(GraderConfig("code", packages=("jinja2",)))
