"""Reads the small records of a run, whichever release wrote them."""

from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


def from_stored(record: type[T], stored: Mapping[str, Any]) -> T:
    """Build the dataclass `record`. Missing fields take their defaults, and unknown ones are left.

    So a record may gain a field, if its default says what was true of the runs that lack it.
    A field that an older release must not overlook needs a new format version.
    """
    known = record.__dataclass_fields__  # type: ignore[attr-defined]
    return record(**{name: value for name, value in stored.items() if name in known})
