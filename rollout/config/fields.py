"""The marks on a config's keys: operational, or added since a release."""

import copy
from dataclasses import Field, field, fields
from typing import Any, TypeVar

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
