"""The Linux calls that give a program a world of its own, and then take its privileges."""

import ctypes
import errno
import os
import signal
import socket
import struct
from typing import Any

_LIBC = ctypes.PyDLL(None, use_errno=True)

_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_PIDS = 0x20000, 0x8000000, 0x10000000, 0x20000000
_NO_SETUID, _NO_DEVICES = 2, 4
_SET_DUMPABLE, _SET_SECCOMP, _FILTER_MODE = 4, 22, 2
_CAPABILITY_VERSION = 0x20080522

MACHINES = ("x86_64", "aarch64")
"""Each pair below has a number for each of these."""
_ARCHITECTURE = (0xC000003E, 0xC00000B7)
_CLONE = (56, 220)
_SOCKET = (41, 198)
_ABSENT = {
    # Privileges, and other processes. The C library falls back from clone3 to clone.
    "unshare": (272, 97),
    "clone3": (435, 435),
    "ptrace": (101, 117),
    # Memory that no limit counts.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    # Keys outlive a process, and may be the user's credentials.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # Large parts of the kernel that no test needs.
    "io_uring_setup": (425, 425),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "syslog": (103, 116),
}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _FIRST_ARGUMENT_AT = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x50000
_X32_CALLS = 0x40000000


def fork_apart() -> int:
    """As `os.fork`, but the child is the first process of new mount, process and IPC namespaces.

    When it ends, the kernel ends all that it started, and frees their files.
    """
    flags = _NEW_MOUNTS | _NEW_PIDS | _NEW_IPC | signal.SIGCHLD
    return _call("syscall", _here(_CLONE), flags, 0, 0, 0, 0)


def mount_scratch(path: str, size: int) -> None:
    options = f"size={size},nr_inodes=4096,mode=1777"
    _call("mount", b"tmpfs", path.encode(), b"tmpfs", _NO_SETUID | _NO_DEVICES, options.encode())


def forbid_inspection() -> None:
    """No process of the same user may read this one's memory, and a crash dumps no core."""
    _call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)


def drop_privileges(call_filter: bytes) -> None:
    """For good: bubblewrap has seen to it that no program can gain any."""
    _call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
    steps = ctypes.create_string_buffer(call_filter)
    program = struct.pack("HP", len(call_filter) // 8, ctypes.addressof(steps))
    _call("prctl", _SET_SECCOMP, _FILTER_MODE, program, 0, 0)


def call_filter() -> bytes:
    """A seccomp program. Each step is its kind, the steps to skip if true and if not, a value."""
    absent = (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)
    denied = (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM)
    allowed = (_RETURN, 0, 0, _ALLOW)
    first_argument = (_LOAD, 0, 0, _FIRST_ARGUMENT_AT)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, _here(_ARCHITECTURE)), absent]
    steps += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_AT_LEAST, 0, 1, _X32_CALLS), absent]
    for numbers in _ABSENT.values():
        steps += [(_IF_EQUAL, 0, 1, _here(numbers)), absent]
    steps += [(_IF_EQUAL, 0, 4, _here(_CLONE)), first_argument]
    steps += [(_IF_ANY_BIT, 0, 1, _NEW_USER), denied, allowed]
    # Some sockets ignore network namespaces: vsock reaches a virtual machine's host.
    steps += [(_IF_EQUAL, 0, 3, _here(_SOCKET)), first_argument]
    steps += [(_IF_EQUAL, 1, 0, socket.AF_UNIX), denied, allowed]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


def _here(numbers: tuple[int, int]) -> int:
    return numbers[MACHINES.index(os.uname().machine)]


def _call(name: str, *arguments: Any) -> int:
    widened = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_LIBC, name)(*widened)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result
