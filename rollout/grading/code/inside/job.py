"""What crosses the sandbox's wall."""

from typing import NamedTuple

READY = b"ready"
STDIN, STDOUT, STDERR = "/tmp/.stdin", "/tmp/.stdout", "/tmp/.stderr"
NOBODY = 65534
"""The user that programs run as when Rollout runs as root, whom no limit on processes binds."""
LINE_BYTES = 8
"""A report starts with the line of the test that is running. JSON may follow."""


class Limits(NamedTuple):
    cpu_seconds: float
    memory_bytes: int
    processes: int = 32
    """Threads count too."""
    file_bytes: int = 32 << 20
    """The largest file, and so the most output."""
    scratch_bytes: int = 128 << 20


class Job(NamedTuple):
    """A script, unless it has `tests` or a `function` to call."""

    program: str
    stdin: str = ""
    prelude: str = ""
    """The problem's own code, which runs first."""
    example_line: int | None = None
    """Where the program starts to show its own use. From there on, a statement may fail."""
    tests: str | None = None
    function: str | None = None
    arguments: str = "[]"
    """As JSON."""


class Report(NamedTuple):
    """How tests or a call ended. The program can write one too, but is not told the `mark`."""

    mark: str = ""
    """Given back once all has run to its end."""
    returned: str = "null"
    """As JSON."""
    error: str = ""
    missing_module: str | None = None


class Files(NamedTuple):
    """The descriptors that come with each job."""

    job: int
    stdout: int
    report: int
