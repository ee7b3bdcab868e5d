"""A run's own copy of its problems, so that it can go on when its input has moved or gone."""

import gzip
import hashlib
import json
import shutil
import weakref
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from rollout.base.locations import locate
from rollout.base.scratch import ScratchFile
from rollout.core.messages import Message
from rollout.core.problem import Problem, Solution
from rollout.errors import UsageError
from rollout.store.folder import Folder
from rollout.store.stored_records import from_stored

SUFFIX = ".problems.gz"
"""JSON lines, under a name that no glob for samples or for problem files finds."""
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


class ProblemsCopy:
    """Named by its content, so that a resume with the same input stores nothing more."""

    def __init__(self) -> None:
        self._file = ScratchFile()
        weakref.finalize(self, self._file.close)
        self._hash = hashlib.blake2b(digest_size=8)

    def recording(self, problems: Iterable[Problem]) -> Iterator[Problem]:
        """Pass `problems` on. The copy is whole once the last has been taken."""
        packer = zlib.compressobj(level=1, wbits=_GZIP_FORMAT)
        for problem in problems:
            line = json.dumps(problem, default=vars).encode() + b"\n"
            self._hash.update(line)
            self._file.write(packer.compress(line))
            yield problem
        self._file.write(packer.flush())

    def store(self, folder: Folder) -> str:
        """Gives the copy's name in the folder."""
        name = f"resume/{self._hash.hexdigest()}{SUFFIX}"
        if not folder.exists(name):
            self._file.seek(0)
            with folder.writing(name) as file:
                shutil.copyfileobj(self._file, file, 8 << 20)
        return name


def is_copy(path: str | None) -> bool:
    return path is not None and path.endswith(SUFFIX)


def read_copy(url: str) -> Iterator[Problem]:
    filesystem, path = locate(url)
    try:
        with filesystem.open(path, "rb") as file, gzip.GzipFile(fileobj=file) as lines:
            for line in lines:
                yield _problem(json.loads(line))
            if lines.mtime is None:  # Even a copy of no problems has a header.
                raise EOFError("it is empty")
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{url}: cannot read the run's copy of its problems ({error}); "
            "delete the copy, and name the input with problems.path"
        ) from error


def _problem(stored: dict[str, Any]) -> Problem:
    if stored["messages"] is not None:
        stored["messages"] = tuple(Message(*message) for message in stored["messages"])
    stored["solutions"] = tuple(map(_solution, stored["solutions"]))
    stored["columns"] = ()  # A run finds them anew, for its own prompts.
    return from_stored(Problem, stored)


def _solution(stored: dict[str, Any]) -> Solution:
    if stored["steps"] is not None:
        stored["steps"] = tuple(stored["steps"])
    stored["controls"] = tuple(stored["controls"])
    return from_stored(Solution, stored)
