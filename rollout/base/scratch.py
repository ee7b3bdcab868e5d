"""The temporary folder, and what to say when it is full."""

import io
import os
import shutil
import tempfile
from typing import Any

from rollout.errors import UsageError


class NoTemporarySpace(UsageError):
    is_final = False  # Another machine has another disk.


def no_space(folder: str, cause: object) -> NoTemporarySpace:
    return NoTemporarySpace(
        f"the temporary folder {folder} is full or cannot be written ({cause}); "
        "free some space there, or name another folder in TMPDIR"
    )


def check_space(folder: str, megabytes: int) -> None:
    """For a program that would hang or crash without it. A folder that is yet to be made passes."""
    if os.path.isdir(folder) and (free := shutil.disk_usage(folder).free >> 20) < megabytes:
        raise no_space(folder, f"{free} MB is free, and {megabytes} MB is needed")


class ScratchFile(io.FileIO):
    """A temporary file with no name. It has no buffer, so a full folder shows at the write."""

    def __init__(self) -> None:
        try:
            with tempfile.TemporaryFile() as file:
                super().__init__(os.dup(file.fileno()), "r+")
        except OSError as error:
            raise no_space(os.environ.get("TMPDIR", "/tmp"), error.strerror) from error

    def write(self, data: Any, /) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            raise no_space(tempfile.gettempdir(), error.strerror) from error
        return len(whole)
