"""Rows from files of any format, one at a time."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from rollout.errors import UsageError
from rollout.problems.files import InputFile, find_files
from rollout.problems.formats.delimited import delimited_rows
from rollout.problems.formats.json import json_rows
from rollout.problems.formats.text import TextSource
from rollout.problems.row import Row

__all__ = ["Row", "file_rows", "input_files", "read_rows"]

MAX_ROW_CHARACTERS = 500_000_000


def read_rows(path: str, max_characters: int = MAX_ROW_CHARACTERS) -> Iterator[Row]:
    """Every row of the file, folder or glob at `path`. Any fault is a `UsageError`.

    A text file is refused as soon as one row runs past `max_characters`.
    """
    for file in input_files(path):
        yield from file_rows(file, max_characters)


def input_files(path: str) -> list[InputFile]:
    with _blaming(path):
        return find_files(path)


def file_rows(file: InputFile, max_characters: int) -> Iterator[Row]:
    # pyarrow and openpyxl are slow to import.
    with (
        _blaming(file.name),
        file.filesystem.open(file.path, "rb", compression=file.compression) as binary,
    ):
        if file.format in ("parquet", "arrow"):
            from rollout.problems.formats.arrow import arrow_rows, parquet_rows

            yield from (arrow_rows if file.format == "arrow" else parquet_rows)(binary, file.name)
        elif file.format == "xlsx":
            from rollout.problems.formats.workbook import workbook_rows

            yield from workbook_rows(binary, file.name)
        else:
            stream = io.TextIOWrapper(binary, encoding="utf-8-sig", errors="surrogateescape")
            read = delimited_rows if file.format in ("csv", "tsv") else json_rows
            yield from read(TextSource(stream, file.name, max_characters))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except FileNotFoundError as error:
        raise UsageError(f"{name}: no such file or folder") from error
    except Exception as error:  # gzip, pyarrow and each file system have classes of their own.
        raise UsageError(f"{name}: cannot be read: {error or type(error).__name__}") from error
