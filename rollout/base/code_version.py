"""Digests of the user's code that change with what it does, but not with comments or layout."""

import ast
import contextlib
import dis
import enum
import functools
import inspect
import numbers
import os
import re
import sys
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from rollout.base.hashing import digest
from rollout.base.modules import PRODUCT, is_installed, module_files

_AS_IMPORTED: dict[str, tuple[object, str]] = {}
"""By module: the spec of its latest import, and its file's digest when that was first seen."""
_AS_FIRST_SEEN: dict[int, tuple[object, Any]] = {}
"""By id: a mutable object, kept so that the id stays its own, and a copy of its content."""

_PLAIN = (type(None), numbers.Number, str, bytes, range, slice, enum.Enum, os.PathLike)
_NO_EFFECT = ("NOP", "EXTENDED_ARG")
_NOT_BEHAVIOUR = ("__doc__", "__firstlineno__", "__slotnames__", "__annotations__", "_abc_impl")


def own_files(module: str) -> dict[str, Path]:
    """By module: the file of an imported `module`, and those of the local modules that it needs."""
    if module.partition(".")[0] in PRODUCT or not (file := _source(module)):
        return {}
    found = {
        place.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path
        for place, path in module_files([module]).items()
    }
    return found | {module: file}


def file_version(path: Path) -> str:
    return _syntax_digest(path.read_bytes())


def imported_version(module: str) -> str | None:
    """Of the code that this process holds, though its file may have been edited since."""
    if not (file := _source(module)):
        return None
    spec = sys.modules[module].__spec__
    if module not in _AS_IMPORTED or _AS_IMPORTED[module][0] is not spec:
        _AS_IMPORTED[module] = spec, file_version(file)
    return _AS_IMPORTED[module][1]


def is_importable(code: Any) -> bool:
    """Whether another process would get this very function or class from a file, by its name."""
    module = getattr(code, "__module__", None) or ""
    found = getattr(sys.modules.get(module), getattr(code, "__qualname__", ""), None)
    return found is code and _source(module) is not None


def object_version(code: Any) -> str:
    """Of a function or class with no file of its own, and of all that it refers to."""
    return digest(repr(_Describer().describe(code)))


def _source(module: str) -> Path | None:
    spec = getattr(sys.modules.get(module), "__spec__", None)
    if module == "__main__" or not spec or not (spec.origin or "").endswith(".py"):
        return None
    return Path(spec.origin) if os.path.isfile(spec.origin) else None


@functools.lru_cache(256)
def _syntax_digest(source: bytes) -> str:
    try:
        return digest(repr(_syntax(ast.parse(source))))
    except SyntaxError:  # Caught in the middle of an edit.
        return digest(source)


def _syntax(node: Any) -> Any:
    """Without docstrings, and without the empty fields that a new Python adds."""
    if isinstance(node, list):
        return [_syntax(each) for each in node if not _is_bare_constant(each)]
    if not isinstance(node, ast.AST):
        return node
    parts = ((name, _syntax(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [part for part in parts if part[1] not in (None, [])]


def _is_bare_constant(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


class _Describer:
    """Turns live objects into nested lists of plain values.

    What running the code changes is state, and is no edit: so a list, dict or object counts as it
    was first seen, and a variable that the code assigns to does not count.
    """

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}

    def describe(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, tuple):
            return [self.describe(each) for each in value]
        if isinstance(value, frozenset):
            return sorted(repr(_Describer().describe(each)) for each in value)
        if isinstance(value, CodeType):
            return self._instructions(value)
        if id(value) in self._seen:
            return "seen"
        self._seen[id(value)] = value
        if isinstance(value, ModuleType):
            return value.__name__, _local_versions(value.__name__)
        if isinstance(value, FunctionType | type) and is_importable(value):
            wrapped = self.describe(getattr(value, "__wrapped__", None))
            return value.__qualname__, _local_versions(value.__module__), wrapped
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
    if not (file := _source(module)) or is_installed(file):
        return []
    files = own_files(module).items()
    return sorted((name, imported_version(name) or file_version(path)) for name, path in files)


def _parts(value: Any) -> tuple[Any, ...]:
    """All that the behaviour of `value` depends on."""
    if isinstance(value, FunctionType):
        keywords = tuple((value.__kwdefaults__ or {}).items())
        config = value.__annotations__.values()  # A strategy's settings are named only there.
        classes = tuple(value.__globals__.get(c) if isinstance(c, str) else c for c in config)
        return value.__code__, value.__defaults__, keywords, classes, _variables(value)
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
        if id(value) not in _AS_FIRST_SEEN:
            _AS_FIRST_SEEN[id(value)] = value, _content(value)
        return type(value), _AS_FIRST_SEEN[id(value)][1]
    return kind.__qualname__, inspect.unwrap(value) if callable(value) else None


def _is_users(kind: type) -> bool:
    """Whether a notebook, a script or a local module defines it."""
    module = sys.modules.get(kind.__module__)
    if kind.__module__ == "__main__" or module is None:
        return True
    file = _source(kind.__module__)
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


def _variables(function: FunctionType) -> tuple[tuple[str, Any], ...]:
    """The global and enclosed variables that it reads and does not assign."""
    read, assigned = set(), set()
    codes = [function.__code__]
    while codes:
        code = codes.pop()
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        for each in dis.get_instructions(code):
            if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                read.add(each.argval)
            elif each.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                assigned.add(each.argval)
    values = {name: function.__globals__[name] for name in read if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Empty until the enclosing function assigns it.
            values[name] = cell.cell_contents
    return tuple((name, values[name]) for name in sorted(values.keys() - assigned))
