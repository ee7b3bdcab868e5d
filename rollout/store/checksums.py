"""Parquet files that show any damage: each page has a checksum, and so has the footer.

The footer's is among its own metadata, and covers it with the checksum's digits blanked. Files
from before there were checksums are read without them.
"""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from rollout.base.hashing import digest
from rollout.store.prefetch import Prefetched

UNREADABLE = (pa.ArrowException, OSError, ValueError, KeyError, TypeError)
"""What reading a damaged file may raise."""

_KEY = b"rollout.footer"
_BLANK = b"-" * 32
_TRAILER_BYTES = 8  # The footer's length, and "PAR1".


def encode(
    table: pa.Table,
    metadata: Mapping[bytes, str] = {},
    group_rows: Sequence[int] = (),
    **options: Any,
) -> bytes:
    """`group_rows` has the length of each row group. By default there is one."""
    sink = pa.BufferOutputStream()
    options |= {"compression": "zstd", "write_page_checksum": True}
    with pq.ParquetWriter(sink, table.schema, **options) as out:
        start = 0
        for rows in group_rows or [len(table)]:
            out.write_table(table.slice(start, rows))
            start += rows
        out.add_key_value_metadata({**metadata, _KEY: _BLANK})
    data = bytes(sink.getvalue())
    footer = _read_footer(pa.BufferReader(data))
    return data[: -len(footer)] + digest(footer).encode().join(footer.rsplit(_BLANK, 1))


class CheckedFile:
    """Reads on the caller's thread alone.

    Arrow's threads let go of a Python file and its bytes only after a read has returned. If the
    interpreter is exiting by then, the process aborts.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        footer = _read_footer(file)
        self.metadata = pq.read_metadata(pa.BufferReader(footer))
        checksum = (self.metadata.metadata or {}).get(_KEY)
        if checksum and digest(footer.replace(checksum, _BLANK)).encode() != checksum:
            raise ValueError("its footer fails its checksum")
        self._is_footer_checked = bool(checksum)

    @cached_property
    def schema(self) -> pa.Schema:
        # `metadata.schema` would tie the footer into a cycle, which is seldom collected.
        return self._reader(self._file).schema_arrow

    def read(self, columns: list[str] | None = None, groups: range | None = None) -> pa.Table:
        groups = groups or range(self.metadata.num_row_groups)
        described = [self.metadata.row_group(group) for group in groups]
        # Asking a damaged footer where a column lies can abort the process too.
        source = Prefetched(self._file, described if self._is_footer_checked else (), columns)
        table = self._reader(source).read_row_groups(groups, columns, use_threads=False)
        # No checksum covers the header of a page.
        if table.num_rows != sum(group.num_rows for group in described):
            raise ValueError("it lacks some of its rows")
        return table

    def _reader(self, source: BinaryIO | Prefetched) -> pq.ParquetFile:
        return pq.ParquetFile(
            source, metadata=self.metadata, pre_buffer=False, page_checksum_verification=True
        )


def _read_footer(file: BinaryIO) -> bytes:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _TRAILER_BYTES, 0))
    trailer = file.read(_TRAILER_BYTES)
    length = int.from_bytes(trailer[:4], "little") + _TRAILER_BYTES
    if not trailer.endswith(b"PAR1") or length > size:
        raise ValueError("it does not end as a Parquet file does")
    file.seek(size - length)
    return file.read(length)
