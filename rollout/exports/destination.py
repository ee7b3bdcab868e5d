"""Where an export goes. The training file appears last and whole, and so marks its end."""

import contextlib
import functools
import json
import os
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from rollout.base.locations import absolute
from rollout.base.options import flag
from rollout.base.printable import inert
from rollout.errors import UsageError
from rollout.exports.options import ENCODINGS
from rollout.store.folder import Folder

SPLITS = ("train", "validation")
CARD_MARK = "<!-- Written by rollout export. -->"

_EXCLUDED = "excluded.log"
"""JSON lines, under a name that no pattern for training files takes in."""
_BATCH_BYTES = 8 << 20
_OTHER_FILES = (".json", ".csv", ".tsv", ".gz", ".arrow", ".txt", ".ndjson")


class Destination:
    """A folder, or one file with its validation file and its card beside it."""

    is_published = False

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
            self.card, self.excluded = f"{name}.md", f"{name}.{_EXCLUDED}"
            self._finished = [name]
            others = [self.files["validation"]]
        else:
            self.files = {split: f"{split}.{self.encoding}" for split in SPLITS}
            self.card, self.excluded = "README.md", _EXCLUDED
            self._finished = [f"train.{kind}" for kind in ENCODINGS]
            others = [f"validation.{kind}" for kind in ENCODINGS]
        self.replaced = [*self._finished, *others, self.excluded]
        """The files that an earlier export may have left, but for its card."""

    def address(self, name: str) -> str:
        return f"{self.folder.url}/{name}"

    def url(self, split: str) -> str:
        return self.address(self.files[split])

    def check_free(self, overwrite: bool) -> None:
        """Only an export's own files are ever replaced, and finished ones only when asked."""
        if self.folder.local and os.path.isfile(self.folder.url):
            raise UsageError(f"{flag('to')}: {self.folder.url} is a file, and no folder")
        present = [name for name in self.replaced if self.folder.exists(name)]
        card = self.folder.read(self.card)
        if (present or card is not None) and CARD_MARK.encode() not in (card or b""):
            name = (*present, self.card)[0]
            raise UsageError(
                f"{flag('to')}: {self.folder.url}/{name} is not an export's; name another place"
            )
        if not overwrite and not set(present).isdisjoint(self._finished):
            cure = flag("overwrite", True)
            raise UsageError(f"{flag('to')}: {self.folder.url}/{present[0]} exists; add {cure}")

    @contextlib.contextmanager
    def writing(self, schema: pa.Schema, card: Callable[[], str]) -> Iterator["SplitWriter"]:
        """Nothing appears, and an earlier export stays, unless the block ends without an error."""
        for name in (*self.replaced, self.card):
            self.folder.discard_unfinished(name)
        with contextlib.ExitStack() as train, contextlib.ExitStack() as others:
            contents = contextlib.ExitStack()

            def begin(name: str) -> BinaryIO:
                stack = train if name == self.files["train"] else others
                return contents.enter_context(stack.enter_context(self.folder.writing(name)))

            def start(split: str) -> _File:
                file = begin(self.files[split])
                return contents.enter_context(_File(file, schema, self.encoding))

            with contents:
                yield SplitWriter(start, functools.cache(lambda: begin(self.excluded)))
            text = card()
            for name in self.replaced:
                if self.folder.exists(name):
                    self.folder.delete(name)
            self.folder.put(self.card, text.encode())


class SplitWriter:
    """A split with no rows gets no file."""

    def __init__(self, start: Callable[[str], "_File"], excluded: Callable[[], BinaryIO]) -> None:
        self._start, self._excluded = start, excluded
        self._files: dict[str, _File] = {}

    def add(self, split: str, row: dict[str, Any]) -> None:
        if split not in self._files:
            self._files[split] = self._start(split)
        self._files[split].add(row)

    def exclude(self, entry: dict[str, Any]) -> None:
        """Add to the list of the problems that matched an evaluation problem."""
        self._excluded().write(inert(json.dumps(entry, ensure_ascii=False)).encode() + b"\n")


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
