"""Checks on a value, whose errors name its key."""

import re
from collections.abc import Collection

from rollout.errors import UsageError, suggest


class BadValue(UsageError):
    """Raised by a section's `__post_init__`. The loader puts the section's name before `key`."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)  # Unpickling passes these again.
        self.key, self.cause = key, cause

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}"


def within(key: str, value: float | None, low: float, high: float = float("inf")) -> None:
    if value is not None and not (low <= value <= high and value != float("inf")):
        bounds = f"at least {low:,}" if high == float("inf") else f"from {low:,} to {high:,}"
        raise BadValue(key, f"must be {bounds}, not {value}")


def one_of(key: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise BadValue(key, f'unknown value "{value}"; {suggest(value, choices)}')


def real_line_breaks(key: str, value: str | None) -> None:
    """Refuse a typed backslash-n, which would never match, unless it starts a LaTeX command."""
    if re.search(r"\\n(?![a-z])", value or ""):
        fix = """write "\\n" in double quotes ('"\\n"' on the command line)"""
        raise BadValue(key, f"holds a backslash and an n, not a line break; {fix}")
