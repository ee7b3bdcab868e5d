"""Every key of a config with its default, for a command's help."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any, get_type_hints

from rollout.config.build import without_none
from rollout.config.fields import is_key


def keys_by_section(schema: type, where: str = "") -> Iterator[tuple[str, list[str]]]:
    """Each section's dotted name, and its keys as `key=default`. The top level's name is empty."""
    hints, keys, sections = get_type_hints(schema), [], list[tuple[str, list[str]]]()
    for key in filter(is_key, dataclasses.fields(schema)):
        hint, _ = without_none(hints[key.name])
        if dataclasses.is_dataclass(hint) and isinstance(hint, type):
            sections += keys_by_section(hint, f"{where}{key.name}.")
        else:
            keys.append(_with_default(key))
    yield where.removesuffix("."), keys
    yield from sections


def _with_default(key: dataclasses.Field[Any]) -> str:
    value = key.default
    is_unset = value in (dataclasses.MISSING, None, (), -1)  # -1 follows from other keys.
    if is_unset:
        return key.name
    is_word = isinstance(value, str) and value.isprintable()
    return f"{key.name}={value if is_word else json.dumps(value)}"
