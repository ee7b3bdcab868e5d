"""Fetches a Parquet file's columns in few requests, as Arrow would on threads of its own."""

import bisect
import io
import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import pyarrow.parquet as pq
from fsspec.utils import merge_offset_ranges

_GAP_BYTES = 8 << 10
"""Unwanted bytes are fetched too, up to this many, where that saves a request."""
_AHEAD_BYTES = 256 << 10
"""A read that was not foreseen fetches this many at least, for the columns that follow."""


class Prefetched(io.RawIOBase):
    """Serves reads of a given size, with these columns of these row groups already in memory."""

    def __init__(
        self, file: BinaryIO, groups: Sequence[pq.RowGroupMetaData], columns: list[str] | None
    ) -> None:
        self._file = file
        self._starts: list[int] = []
        self._pieces: list[bytes] = []
        spans = list(_spans(groups, columns))
        starts, ends = [start for start, _ in spans], [end for _, end in spans]
        _, starts, ends = merge_offset_ranges([""] * len(spans), starts, ends, _GAP_BYTES)
        for start, end in zip(starts, ends, strict=True):
            self._fetch(start, end - start)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        place = self.tell()
        data = self._held(place, size)
        if len(data) < size:
            self._fetch(place, max(size, _AHEAD_BYTES))
            data = self._held(place, size)
        self.seek(place + len(data))
        return data

    def _held(self, place: int, size: int) -> bytes:
        index = bisect.bisect(self._starts, place) - 1
        if index < 0:
            return b""
        offset = place - self._starts[index]
        return self._pieces[index][offset : offset + size]

    def _fetch(self, start: int, size: int) -> None:
        self._file.seek(start)
        index = bisect.bisect(self._starts, start)
        self._starts.insert(index, start)
        self._pieces.insert(index, self._file.read(size))


def _spans(
    groups: Sequence[pq.RowGroupMetaData], columns: list[str] | None
) -> Iterator[tuple[int, int]]:
    for group in groups:
        for chunk in map(group.column, range(group.num_columns)):
            if columns is None or chunk.path_in_schema.partition(".")[0] in columns:
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                yield start, start + chunk.total_compressed_size
