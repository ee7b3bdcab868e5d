"""Real Ray clusters on loopback, and the `rollout` command as a user runs it."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.support.s3 import free_port

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def user_environment(**extra):
    """A user's shell, with the virtual environment active and `tests.*` importable.

    Even its small runs start Ray.
    """
    kept = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    path = f"{BIN}{os.pathsep}{kept['PATH']}"
    return kept | {"PATH": path, "PYTHONPATH": str(ROOT), "RAY_ADDRESS": "local"} | extra


def start_rollout(*arguments, env=(), **options):
    return subprocess.Popen(
        [BIN / "rollout", *map(str, arguments)],
        env=user_environment(**dict(env)),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, timeout=300):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        kill_tree(process.pid)
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def rollout(*arguments, env=(), timeout=300, **options):
    return finish(start_rollout(*arguments, env=env, **options), timeout)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def descendants(pid, title=""):
    """Processes below one that a test started, whose command line starts with `title`."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(title):
                found.append(process)
    return found


def kill_tree(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(pid), *descendants(pid)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@dataclass(frozen=True)
class Head:
    pid: int
    env: dict
    """What a user sets to join it."""
    folder: Path


@contextlib.contextmanager
def ray_head(*options, env=(), port=None):
    """A head with the product's own loopback settings and a token of its own."""
    from rollout_actors.cluster.connection import private_environment

    port = port or free_port()
    joining = {
        "RAY_ADDRESS": f"127.0.0.1:{port}",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    models = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    with (
        private_environment() as private,
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder,
        open(Path(folder, "head.log"), "w") as log,
    ):
        daemons = user_environment(**{**joining, **private, "HF_HOME": models, **dict(env)})
        del daemons["RAY_ADDRESS"]
        command = [BIN / "ray", "start", "--head", "--block", f"--port={port}"]
        command += [f"--temp-dir={folder}", "--object-store-memory=500000000"]
        command += [f"--dashboard-agent-listen-port={free_port()}", "--min-worker-port=0"]
        command += ["--max-worker-port=0", *(options or ["--include-dashboard=false"])]
        head = subprocess.Popen(command, env=daemons, stdout=log, stderr=log)
        try:
            said = Path(log.name).read_text
            wait_until(lambda: "--block" in said() or head.poll() is not None)
            assert head.poll() is None, said()
            yield Head(head.pid, joining, Path(folder))
        finally:
            kill_tree(head.pid)
            head.wait()


@pytest.fixture(scope="session")
def head():
    """One node with two logical GPUs, shared by the tests that do not harm it."""
    with ray_head("--include-dashboard=false", "--num-gpus=2") as started:
        yield started
