"""Fetches a Parquet file's columns in few requests, as Arrow would on threads of its own."""

import io
import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import pyarrow.parquet as pq
from fsspec.utils import merge_offset_ranges

_GAP_BYTES = 8 << 10
"""Unwanted bytes are fetched too, up to this many, where that saves a request."""


class Prefetched(io.RawIOBase):
    """Reads as `file` does, with these columns of these row groups already in memory."""

    def __init__(
        self, file: BinaryIO, groups: Sequence[pq.RowGroupMetaData], columns: list[str] | None
    ) -> None:
        self._file = file
        self._pieces: dict[int, bytes] = {}
        """By where they start."""
        spans = list(_spans(groups, columns))
        starts, ends = [start for start, _ in spans], [end for _, end in spans]
        _, starts, ends = merge_offset_ranges([""] * len(spans), starts, ends, _GAP_BYTES)
        for start, end in zip(starts, ends, strict=True):
            file.seek(start)
            self._pieces[start] = file.read(end - start)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        place = self.tell()
        for start, piece in self._pieces.items():
            if start <= place < place + size <= start + len(piece):
                self.seek(place + size)
                return piece[place - start : place - start + size]
        return self._file.read(size)


def _spans(
    groups: Sequence[pq.RowGroupMetaData], columns: list[str] | None
) -> Iterator[tuple[int, int]]:
    for group in groups:
        for chunk in map(group.column, range(group.num_columns)):
            if columns is None or chunk.path_in_schema.partition(".")[0] in columns:
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                yield start, start + chunk.total_compressed_size
