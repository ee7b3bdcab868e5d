"""Starts Python in bubblewrap, where it sees the system's libraries and nothing of the user's."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from rollout.errors import UsageError
from rollout.grading.code.inside.job import NOBODY, STDERR, STDIN, STDOUT

_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_LINKS = {"/dev/shm": "/tmp", "/dev/stdin": STDIN, "/dev/stdout": STDOUT, "/dev/stderr": STDERR}
_PACKAGES = "/packages"
_ENVIRONMENT = {
    "HOME": "/tmp",
    "PYTHONPATH": _PACKAGES,
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",
    # Each thread of these would count against a program's processes and memory.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
}
_CAPABILITIES = ("CAP_SYS_ADMIN", "CAP_SETUID", "CAP_SETGID")
"""They hold only in the sandbox's own user namespace, and no program gets them."""


def options(packages: Sequence[str]) -> list[str]:
    """bubblewrap's command line, up to the program. `packages` are what may be imported."""
    bubblewrap = shutil.which("bwrap")
    if bubblewrap is None:
        raise FileNotFoundError("there is no bwrap on the PATH")
    command = [bubblewrap, "--unshare-all", "--unshare-user", "--hostname", "sandbox"]
    command += ["--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL"]
    for capability in _CAPABILITIES:
        command += ["--cap-add", capability]
    if _stdlib().startswith("/tmp/"):
        raise UsageError(
            "grader.name: code gives each program a /tmp of its own, which would hide the Python "
            f"in {sys.base_prefix}; use one that is installed elsewhere"
        )
    own = sorted({f"{sys.base_prefix}/lib", os.path.realpath(f"{sys.base_prefix}/lib")})
    shown = [(path, path) for path in (*_LIBRARIES, *own, _stdlib(), _python())]
    shown += [(str(path), f"{_PACKAGES}/{path.name}") for path in _package_paths(packages)]
    for source, target in shown:
        if os.path.exists(source):
            # bubblewrap would make the folders above it for their owner alone.
            command += ["--dir", os.path.dirname(target), "--ro-bind", source, target]
    for installed in Path(_stdlib()).glob("*-packages"):
        command += ["--tmpfs", str(installed), "--remount-ro", str(installed)]
    command += ["--dir", "/dev", "--dir", "/tmp"]
    for device in _DEVICES:
        command += ["--dev-bind", device, device]
    for link, target in _LINKS.items():
        command += ["--symlink", target, link]
    return [*command, "--remount-ro", "/", "--chdir", "/"]


def start_python(
    options: Sequence[str], arguments: Sequence[str], stderr: IO[Any], keep: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """It ends when the calling thread does. `keep` are descriptors for it to inherit."""
    python = [_python(), "-S", "-P", "-B", *arguments]

    def start(more: Sequence[str], descriptors: Sequence[int]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*options, *more, *python],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            env=_ENVIRONMENT,
            pass_fds=(*keep, *descriptors),
            start_new_session=True,
        )

    if os.getuid() != 0:
        return start((), ())
    # bubblewrap maps one user, and root's sandbox needs a second for programs. So it waits for us.
    (info, tell), (wait, release) = os.pipe(), os.pipe()
    with open(info, "rb") as told, open(release, "wb"):
        with open(tell, "wb"), open(wait, "rb"):
            process = start(("--info-fd", str(tell), "--userns-block-fd", str(wait)), (tell, wait))
        try:
            if said := told.read():
                _map_users(json.loads(said)["child-pid"])
        except OSError:
            process.kill()
            process.wait()
            raise
    return process


def _map_users(pid: int) -> None:
    for name in ("uid_map", "gid_map"):
        Path(f"/proc/{pid}/{name}").write_text(f"0 0 1\n{NOBODY} {NOBODY} 1\n")


def _python() -> str:
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def _stdlib() -> str:
    return os.path.realpath(sysconfig.get_path("stdlib"))


def _package_paths(packages: Sequence[str]) -> Iterator[Path]:
    yield Path(__file__).with_name("inside")
    for name in packages:
        spec = find_spec(name) if name.isidentifier() else None
        if spec is None or not spec.has_location or spec.origin is None:
            raise UsageError(
                f"grader.packages: no package is installed that `import {name}` would load; "
                "install it, or leave it out"
            )
        path = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        yield path
        yield path.with_name(f"{name}.libs")  # Where a wheel keeps its shared libraries.
