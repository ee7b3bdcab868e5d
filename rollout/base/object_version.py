"""A digest of a function or class that has no file of its own, as in a notebook."""

import contextlib
import dis
import enum
import functools
import inspect
import itertools
import numbers
import os
import re
import sys
from collections.abc import Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from rollout.base.code_version import (
    file_version,
    imported_version,
    is_importable,
    own_files,
    source_file,
)
from rollout.base.hashing import digest
from rollout.base.modules import PRODUCT, is_installed

_AS_FIRST_SEEN: dict[int, tuple[object, Any]] = {}
"""By id: an object that the code changes, kept so that its id is not reused, and how it began."""

_PLAIN = (type(None), numbers.Number, str, bytes, range, slice, enum.Enum, os.PathLike)
_NO_EFFECT = ("NOP", "EXTENDED_ARG")
_CHANGING_STEPS = ("STORE_SUBSCR", "STORE_ATTR", "DELETE_SUBSCR")
_CHANGING_METHODS = {
    *("append", "extend", "insert", "add", "update", "setdefault"),
    *("pop", "popitem", "remove", "discard", "clear", "sort"),
}
_NOT_BEHAVIOUR = ("__doc__", "__firstlineno__", "__slotnames__", "__annotations__", "_abc_impl")


def object_version(code: Any) -> str:
    """It covers all that `code` refers to, but not its comments or layout."""
    survey = _Describer({})
    survey.describe(code)
    for each in survey.state:
        _AS_FIRST_SEEN.setdefault(id(each), (each, _Describer({}).describe(each)))
    return digest(repr(_Describer(_AS_FIRST_SEEN).describe(code)))


class _Describer:
    """Turns live objects into nested lists of plain values.

    What running the code changes is state, and is no edit: so an object that the code changes in
    place counts as it was first seen, and a variable that the code assigns to does not count.
    """

    def __init__(self, known: Mapping[int, tuple[object, Any]]) -> None:
        self.state: list[object] = []
        self._known = known
        self._seen: dict[int, object] = {}

    def describe(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, tuple):
            return [self.describe(each) for each in value]
        if isinstance(value, frozenset):
            return sorted(repr(_Describer({}).describe(each)) for each in value)
        if isinstance(value, CodeType):
            return self._instructions(value)
        if id(value) in self._known:
            return self._known[id(value)][1]
        if id(value) in self._seen:
            return "seen"
        self._seen[id(value)] = value
        if isinstance(value, ModuleType):
            return value.__name__, _local_versions(value.__name__)
        if isinstance(value, FunctionType | type) and is_importable(value):
            wrapped = self.describe(getattr(value, "__wrapped__", None))
            return value.__qualname__, _local_versions(value.__module__), wrapped
        self.state += _state_in(value)
        return self.describe(_parts(value))

    def _instructions(self, code: CodeType) -> list[Any]:
        kept = [each for each in dis.get_instructions(code) if each.opname not in _NO_EFFECT]
        described: list[Any] = [code.co_varnames]
        for each in kept:
            if each.opcode in dis.hasjrel:  # Its offset would count the instructions left out.
                described.append((each.opname, sum(other.offset < each.argval for other in kept)))
            else:
                described.append((each.opname, self.describe(each.argval)))
        return described


def _local_versions(module: str) -> list[tuple[str, str]]:
    if not (file := source_file(module)) or is_installed(file):
        return []
    files = own_files(module).items()
    return sorted((name, imported_version(name) or file_version(path)) for name, path in files)


def _parts(value: Any) -> tuple[Any, ...]:
    """All that the behaviour of `value` depends on."""
    if isinstance(value, FunctionType):
        keywords = tuple((value.__kwdefaults__ or {}).items())
        config = value.__annotations__.values()  # A strategy's settings are named only there.
        classes = tuple(value.__globals__.get(c) if isinstance(c, str) else c for c in config)
        return (
            value.__code__,
            value.__defaults__,
            keywords,
            classes,
            tuple(_variables(value).items()),
        )
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.partial):
        return value.func, value.args, tuple(value.keywords.items())
    if isinstance(value, classmethod | staticmethod):
        return (value.__func__,)
    if isinstance(value, property | functools.cached_property):
        return (value.fget if isinstance(value, property) else value.func,)
    kind = value if isinstance(value, type) else type(value)
    if isinstance(value, list | dict | set) or _is_users(kind):
        return type(value), _content(value)
    if isinstance(value, np.ndarray):
        return (value.tolist(),)
    return kind.__qualname__, inspect.unwrap(value) if callable(value) else None


def _state_in(value: Any) -> list[object]:
    if isinstance(value, FunctionType):
        changed = _changed_in_place(value)
        return [held for name, held in _variables(value).items() if name in changed]
    kind = value if isinstance(value, type) else type(value)
    return [value] if _is_users(kind) and _changes_itself(kind) else []


def _is_users(kind: type) -> bool:
    """Whether a notebook, a script or a local module defines it."""
    module = sys.modules.get(kind.__module__)
    if kind.__module__ == "__main__" or module is None:
        return True
    file = source_file(kind.__module__)
    is_ours = kind.__module__.partition(".")[0] in PRODUCT
    return file is not None and not is_ours and not is_installed(file)


def _content(value: Any) -> Any:
    if isinstance(value, type):
        members = (member for member in vars(value).items() if member[0] not in _NOT_BEHAVIOUR)
        return value.__bases__, tuple(members)
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, list):
        return tuple(value)
    return tuple((value if isinstance(value, dict) else getattr(value, "__dict__", {})).items())


def _variables(function: FunctionType) -> dict[str, Any]:
    """The global and enclosed variables that it reads and does not assign."""
    steps = _all_instructions(function.__code__)
    read = {each.argval for each in steps if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    assigned = {each.argval for each in steps if each.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    values = {name: function.__globals__[name] for name in read if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Empty until the enclosing function assigns it.
            values[name] = cell.cell_contents
    return {name: values[name] for name in sorted(values.keys() - assigned)}


def _changed_in_place(function: FunctionType) -> set[str]:
    """The variables that begin such a statement as `seen[key] = 1` or `seen.append(key)`."""

    def start(step: dis.Instruction) -> object:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    steps = _all_instructions(function.__code__)
    changes = {
        start(each)
        for each in steps
        if each.opname in _CHANGING_STEPS
        or (each.opname in ("LOAD_ATTR", "LOAD_METHOD") and each.argval in _CHANGING_METHODS)
    }
    loads = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
    return {e.argval for e in steps if e.opname.startswith(loads) and start(e) in changes}


def _changes_itself(kind: type) -> bool:
    members = (each for base in filter(_is_users, kind.__mro__) for each in vars(base).items())
    methods = (getattr(m, "__func__", m) for name, m in members if not name.endswith("_init__"))
    functions = (method for method in methods if isinstance(method, FunctionType))
    return any({"self", "cls"} & _changed_in_place(function) for function in functions)


def _all_instructions(code: CodeType) -> list[dis.Instruction]:
    """With those of the functions inside it."""
    inner = (_all_instructions(each) for each in code.co_consts if isinstance(each, CodeType))
    return list(itertools.chain(dis.get_instructions(code), *inner))
