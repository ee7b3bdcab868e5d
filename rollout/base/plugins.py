"""Finds what a config names: an entry of a built-in table, or the user's `package.module:name`."""

import importlib
import os
import sys
import uuid
from collections.abc import Mapping
from typing import Any, Self

from rollout.base.errors import UsageError, suggest

_GIVEN: dict[str, Any] = {}
"""The latest `Inline` of each name, for a stored config that has only the name."""


class Inline(str):
    """A function or class that the user gave as itself, as in a notebook.

    It is stored as its name. When it is pickled with cloudpickle, the code goes along.
    """

    code: Any
    version: str
    """Tells two definitions of one name apart."""

    def __new__(cls, code: Any, version: str | None = None) -> Self:
        named = code if hasattr(code, "__qualname__") else type(code)
        self = super().__new__(cls, f"{named.__module__}:{named.__qualname__}")
        self.code, self.version = code, version or uuid.uuid4().hex
        _GIVEN[self] = code
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Inline, (self.code, self.version)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{self} {self.version}>"


def is_plugin(name: str) -> bool:
    return ":" in name


def load(key: str, name: str, table: Mapping[str, str] | None = None) -> Any:
    """Import `name`, the value of the config key `key`.

    `table` maps built-in names to `module:attribute`, so that nothing is imported until it is
    chosen. A user's module may be installed, on PYTHONPATH, or in the working directory.
    """
    if isinstance(name, Inline):
        return name.code
    if name in _GIVEN:
        return _GIVEN[name]
    if table is not None and name in table:
        module, _, attribute = table[name].partition(":")
        return getattr(importlib.import_module(module), attribute)
    if not is_plugin(name):
        raise UsageError(f'{key}: unknown name "{name}"; {suggest(name, table or ())}')
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise UsageError(f'{key}: cannot load "{name}": {type(error).__name__}: {error}') from error
