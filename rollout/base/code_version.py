"""Digests of the user's modules that change with what they do, but not with comments or layout."""

import ast
import functools
import os
import sys
from pathlib import Path
from typing import Any

from rollout.base.hashing import digest
from rollout.base.modules import PRODUCT, module_files

_AS_IMPORTED: dict[str, tuple[object, str]] = {}
"""By module: the spec of its latest import, and its file's digest when that was first seen."""


def own_files(module: str) -> dict[str, Path]:
    """By module: the file of an imported `module`, and those of the local modules that it needs."""
    if module.partition(".")[0] in PRODUCT or not (file := source_file(module)):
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
    if not (file := source_file(module)):
        return None
    spec = sys.modules[module].__spec__
    if module not in _AS_IMPORTED or _AS_IMPORTED[module][0] is not spec:
        _AS_IMPORTED[module] = spec, file_version(file)
    return _AS_IMPORTED[module][1]


def is_importable(code: Any) -> bool:
    """Whether another process would get this very function or class from a file, by its name."""
    module = getattr(code, "__module__", None) or ""
    found = getattr(sys.modules.get(module), getattr(code, "__qualname__", ""), None)
    return found is code and source_file(module) is not None


def source_file(module: str) -> Path | None:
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
