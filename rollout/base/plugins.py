"""Finds what a config names: an entry of a built-in table, or the user's `package.module:name`."""

import importlib
import os
import sys
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from rollout.base.code_version import (
    file_version,
    imported_version,
    is_importable,
    own_files,
)
from rollout.base.hashing import digest
from rollout.base.object_version import object_version
from rollout.errors import UsageError, suggest

_GIVEN: dict[str, Any] = {}
"""The latest `Inline` of each name, for a stored config that has only the name."""


class Pin(NamedTuple):
    """Versions are the same in every process for the same code, whatever its comments."""

    version: str
    files: Mapping[str, str]
    """The version of each of the code's files, by module."""


class Pinned(str):
    """A `module:name` that loads only while its files are as they were when its run started."""

    pin: Pin | None

    def __new__(cls, name: str, pin: Pin | None) -> Self:
        self = super().__new__(cls, name)
        self.pin = pin
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Pinned, (str(self), self.pin)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{self} {self.pin and self.pin.version}>"


class Inline(Pinned):
    """A function or class that the user gave as itself, as in a notebook.

    It is stored as its name. When it is pickled with cloudpickle, the code goes along.
    """

    code: Any
    definition: str
    """Tells two definitions of one name apart, also where their code is equal."""

    def __new__(cls, code: Any, definition: str | None = None, pin: Pin | None = None) -> Self:
        named = code if hasattr(code, "__qualname__") else type(code)
        self = super().__new__(cls, f"{named.__module__}:{named.__qualname__}", pin)
        # An engine's class stays loaded when it is given again. A function is sent anew, with
        # what its variables hold by then.
        anew = str(id(code)) if isinstance(code, type) else uuid.uuid4().hex
        self.code, self.definition = code, definition or anew
        _GIVEN[self] = code
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Inline, (self.code, self.definition, self.pin)

    def __repr__(self) -> str:
        return f"{super().__repr__()} {self.definition}"


def is_plugin(name: str) -> bool:
    return ":" in name


def load(key: str, name: str, table: Mapping[str, str] | None = None) -> Any:
    """Import `name`, the value of the config key `key`.

    `table` maps built-in names to `module:attribute`, so that nothing is imported until it is
    chosen. A user's module may be installed, on PYTHONPATH, or in the working directory.
    """
    if table is not None and name in table:
        module, _, attribute = table[name].partition(":")
        return getattr(importlib.import_module(module), attribute)
    if not is_plugin(name):
        raise UsageError(f'{key}: unknown name "{name}"; {suggest(name, table or ())}')
    code = _find(key, name)
    if isinstance(name, Pinned) and name.pin:
        _check_imported(key, name.pin.files)
    return code


def pinned(key: str, name: str) -> tuple[Pinned, str]:
    """`name`, tied to its code as that is now, and the code's version."""
    code = _find(key, name)
    is_given = isinstance(name, Inline) or name in _GIVEN
    if is_given and not is_importable(code):
        pin = Pin(object_version(code), {})
    else:
        paths = own_files(name.partition(":")[0])
        files = {module: file_version(path) for module, path in paths.items()}
        _check_imported(key, files)
        pin = Pin(digest(repr(sorted(files.items()))), files)
    if not is_given:
        return Pinned(name, pin), pin.version
    definition = name.definition if isinstance(name, Inline) else pin.version
    return Inline(code, definition, pin), pin.version


def _find(key: str, name: str) -> Any:
    if isinstance(name, Inline):
        return name.code
    if name in _GIVEN:
        return _GIVEN[name]
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    module, _, attribute = name.partition(":")
    is_new = module not in sys.modules
    try:
        code = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise UsageError(f'{key}: cannot load "{name}": {type(error).__name__}: {error}') from error
    for imported in own_files(module) if is_new else [module]:
        imported_version(imported)  # Noted now, while the file still says what was imported.
    return code


def _check_imported(key: str, files: Mapping[str, str]) -> None:
    for module, version in files.items():
        if imported_version(module) not in (None, version):
            raise UsageError(
                f"{key}: the module {module} was edited while it was in use, so two versions of "
                "it would run; start again in a new Python process"
            )
