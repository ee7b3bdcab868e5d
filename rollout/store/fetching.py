"""Copies the bytes of some Parquet columns into memory that Arrow owns.

Arrow's threads must never hold a Python file or Python bytes. They let go of them after a read has
returned, and if the interpreter is exiting by then, the process aborts or hangs.
"""

import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.utils import merge_offset_ranges

_GAP_BYTES = 8 << 10
"""Unwanted bytes are fetched too, up to this many, where that saves a request."""


def fetch_columns(
    file: BinaryIO, groups: Sequence[pq.RowGroupMetaData], columns: list[str] | None
) -> pa.BufferReader:
    """A file as long as `file`. The rest of it is never written, and so takes no memory."""
    size = file.seek(0, os.SEEK_END)
    spans = list(_spans(groups, columns))
    if not all(0 <= start <= end <= size for start, end in spans):
        raise ValueError("its footer places a column outside it")
    _, starts, ends = merge_offset_ranges(
        [""] * len(spans), [start for start, _ in spans], [end for _, end in spans], _GAP_BYTES
    )
    copy = pa.allocate_buffer(size)
    for start, end in zip(starts, ends, strict=True):
        file.seek(start)
        memoryview(copy).cast("B")[start:end] = file.read(end - start)  # A short read raises.
    return pa.BufferReader(copy)


def _spans(
    groups: Sequence[pq.RowGroupMetaData], columns: list[str] | None
) -> Iterator[tuple[int, int]]:
    for group in groups:
        for chunk in map(group.column, range(group.num_columns)):
            if columns is None or chunk.path_in_schema.partition(".")[0] in columns:
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                yield start, start + chunk.total_compressed_size
