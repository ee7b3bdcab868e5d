"""Where an export goes. The training file appears last and whole, and so marks its end."""

import contextlib
import json
import os
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from rollout.base.locations import absolute
from rollout.base.options import flag
from rollout.errors import UsageError
from rollout.exports.options import ENCODINGS
from rollout.store.folder import Folder

SPLITS = ("train", "validation")
CARD_MARK = "<!-- Written by rollout export. -->"

_BATCH_BYTES = 8 << 20
_OTHER_FILES = (".json", ".csv", ".tsv", ".gz", ".arrow", ".txt", ".ndjson")


class Destination:
    """A folder, or one file with its validation file and its card beside it."""

    def __init__(self, url: str, encoding: str | None = None) -> None:
        url = absolute(url)
        parent, name = posixpath.split(url)
        stem, ending = posixpath.splitext(name)
        if ending.lower() in _OTHER_FILES:
            raise UsageError(f"{url}: name a folder, or a file that ends in .parquet or .jsonl")
        self.is_file = ending[1:].lower() in ENCODINGS
        self.encoding = ending[1:].lower() if self.is_file else encoding or "parquet"
        if encoding not in (None, self.encoding):
            raise UsageError(f"{flag('encoding', encoding)} does not fit the name {name}")
        self.folder = Folder(parent if self.is_file else url)
        if self.is_file:
            self.files = dict(zip(SPLITS, (name, f"{stem}.validation{ending}"), strict=True))
            self.card, self._earlier = f"{name}.md", list(self.files.values())
        else:
            self.files = {split: f"{split}.{self.encoding}" for split in SPLITS}
            self.card = "README.md"
            self._earlier = [f"{split}.{kind}" for split in SPLITS for kind in ENCODINGS]

    def url(self, split: str) -> str:
        return f"{self.folder.url}/{self.files[split]}"

    def check_free(self, overwrite: bool) -> None:
        """Only an export's own files are ever replaced, and finished ones only when asked."""
        if self.folder.local and os.path.isfile(self.folder.url):
            raise UsageError(f"{flag('to')}: {self.folder.url} is a file, and no folder")
        present = [name for name in self._earlier if self.folder.exists(name)]
        card = self.folder.read(self.card)
        if (present or card is not None) and CARD_MARK.encode() not in (card or b""):
            name = (*present, self.card)[0]
            raise UsageError(
                f"{flag('to')}: {self.folder.url}/{name} is not an export's; name another place"
            )
        finished = self._earlier[: len(self._earlier) // 2]
        if not overwrite and not set(present).isdisjoint(finished):
            cure = flag("overwrite", True)
            raise UsageError(f"{flag('to')}: {self.folder.url}/{present[0]} exists; add {cure}")

    @contextlib.contextmanager
    def writing(self, schema: pa.Schema, card: Callable[[], str]) -> Iterator["SplitWriter"]:
        """Nothing appears, and an earlier export stays, unless the block ends without an error."""
        for name in (*self._earlier, self.card):
            self.folder.discard_unfinished(name)
        with contextlib.ExitStack() as train, contextlib.ExitStack() as validation:
            stacks = dict(zip(SPLITS, (train, validation), strict=True))
            contents = contextlib.ExitStack()

            def start(split: str) -> _File:
                file = stacks[split].enter_context(self.folder.writing(self.files[split]))
                contents.enter_context(file)
                return contents.enter_context(_File(file, schema, self.encoding))

            with contents:
                yield SplitWriter(start)
            text = card()
            for name in self._earlier:
                if self.folder.exists(name):
                    self.folder.delete(name)
            self.folder.put(self.card, text.encode())


class SplitWriter:
    """A split with no rows gets no file."""

    def __init__(self, start: Callable[[str], "_File"]) -> None:
        self._start = start
        self._files: dict[str, _File] = {}

    def add(self, split: str, row: dict[str, Any]) -> None:
        if split not in self._files:
            self._files[split] = self._start(split)
        self._files[split].add(row)


class _File(contextlib.AbstractContextManager["_File"]):
    def __init__(self, file: BinaryIO, schema: pa.Schema, encoding: str) -> None:
        self._file, self._schema = file, schema
        self._rows: list[dict[str, Any]] = []
        self._bytes = 0
        self._parquet = None
        if encoding == "parquet":
            self._parquet = pq.ParquetWriter(file, schema, compression="zstd")

    def add(self, row: dict[str, Any]) -> None:
        if self._parquet is None:
            self._file.write(json.dumps(row).encode() + b"\n")
            return
        self._rows.append(row)
        self._bytes += len(str(row))
        if self._bytes >= _BATCH_BYTES:
            self._flush()

    def __exit__(self, *error: object) -> None:
        if self._parquet is not None:
            with self._parquet:
                if self._rows and error[0] is None:
                    self._flush()

    def _flush(self) -> None:
        assert self._parquet is not None
        self._parquet.write_table(pa.Table.from_pylist(self._rows, self._schema))
        self._rows, self._bytes = [], 0
