"""Finds the files of a user's own modules, and of the local modules that those import."""

import ast
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.util import find_spec, resolve_name
from pathlib import Path

from rollout.errors import UsageError

PRODUCT = ("rollout", "rollout_actors", "rollout_jobs")


def module_files(names: Iterable[str]) -> dict[str, Path]:
    """Files by the path at which they can be imported. What is installed is left to the image.

    An import is followed into the working directory, PYTHONPATH, and the folders of `names`. So a
    library that is installed in editable mode does not travel merely because it is imported.
    """
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # As `rollout.base.plugins` does.
    waiting = list(names)
    folders = {root for name in waiting for root in _roots(name)}
    folders |= {Path(p).resolve() for p in ["", *os.getenv("PYTHONPATH", "").split(os.pathsep)]}
    files: dict[str, Path] = {}
    while waiting:
        name = waiting.pop()
        for root in folders.intersection(_roots(name)):
            for path in _parts(root, name):
                if (place := path.relative_to(root)).as_posix() not in files:
                    files[place.as_posix()] = path
                    waiting += _imports(path, ".".join(place.parent.parts))
    return files


def is_installed(path: Path) -> bool:
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(path.resolve().is_relative_to(Path(library).resolve()) for library in libraries)


def _roots(name: str) -> list[Path]:
    """The folders from which the top-level package of `name` loads, unless it is installed."""
    top = name.partition(".")[0]
    if top in (*PRODUCT, "__main__"):
        return []
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    if spec is None:
        return []
    places: Iterable[str | None]
    places = spec.submodule_search_locations or [spec.origin if spec.has_location else None]
    roots = [Path(place).parent.resolve() for place in places if place]
    return [root for root in roots if not is_installed(root)]


def _parts(root: Path, name: str) -> Iterator[Path]:
    """The files that `import name` runs."""
    for part in name.split("."):
        root /= part
        candidates = (root / "__init__.py", root.with_name(f"{part}.py"))
        if found := next((path for path in candidates if path.is_file()), None):
            yield found


def _imports(path: Path, package: str) -> Iterator[str]:
    """Also those inside functions, which importing the module would not reveal."""
    try:
        tree = ast.parse(path.read_bytes(), path.name)
    except (SyntaxError, OSError) as error:
        raise UsageError(f"{path}: cannot be imported: {error}") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                module = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:  # Python cannot follow it either.
                continue
            yield from (f"{module}.{alias.name}" for alias in node.names)
