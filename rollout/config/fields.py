"""What the config's sections share: range checks, and the marks of operational and added keys."""

import copy
import re
from collections.abc import Collection
from dataclasses import Field, field, fields
from typing import Any, TypeVar

from rollout.errors import UsageError, suggest

T = TypeVar("T")


def operational(default: T) -> T:
    """A key that changes how a run proceeds but not its results, so no fingerprint covers it."""
    return field(default=default, metadata={"operational": True})


def is_operational(key: Field[Any]) -> bool:
    return bool(key.metadata.get("operational"))


def bookkeeping(default: T) -> T:
    """A field that the loader fills in. It is no key, so users cannot set it."""
    return field(default=default, compare=False, metadata={"operational": True, "key": False})


def is_key(member: Field[Any]) -> bool:
    return bool(member.metadata.get("key", True))


def added(default: T, *, before: T) -> T:
    """A key that changes results and that released runs lack. They behaved as if it were `before`.

        presence_penalty: float = added(0.0, before=0.0)
        keep_reasoning: bool = added(True, before=False)

    At `before` the key is left out of the fingerprint, and so out of every request's key: older
    runs still resume, replay their journals and serve `reuse`. They are read as having `before`,
    while new runs get `default`. Never change `before`. An operational key needs no such mark.
    """
    if isinstance(default, list | dict):
        return field(default_factory=lambda: copy.deepcopy(default), metadata={"before": before})
    return field(default=default, metadata={"before": before})


def earlier_values(section: Any) -> dict[str, Any]:
    """The `before` of each added key of a section, or of a section's class."""
    return {key.name: key.metadata["before"] for key in fields(section) if "before" in key.metadata}


class BadValue(UsageError):
    """Raised by a section's `__post_init__`. The loader puts the section's name before `key`."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)  # Unpickling passes these again.

    def __str__(self) -> str:
        return ": ".join(self.args)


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
