"""Names a command's option in a message, the way that the caller wrote it."""

import contextlib
import json
from collections.abc import Iterator
from contextvars import ContextVar

_FROM_PYTHON = ContextVar("from_python", default=False)


def flag(name: str, value: str | bool | None = None) -> str:
    """`--per-problem` or `--format sft`; within `as_keywords`, `per_problem` or `format="sft"`."""
    if not _FROM_PYTHON.get():
        option = f"--{name.replace('_', '-')}"
        return f"{option} {value}" if isinstance(value, str) else option
    if value is None:
        return name
    return f"{name}={json.dumps(value) if isinstance(value, str) else value}"


@contextlib.contextmanager
def as_keywords() -> Iterator[None]:
    token = _FROM_PYTHON.set(True)
    try:
        yield
    finally:
        _FROM_PYTHON.reset(token)
