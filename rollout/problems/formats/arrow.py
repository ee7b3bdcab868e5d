"""Parquet and Arrow, a few rows at a time."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from rollout.errors import UsageError
from rollout.problems.row import Row

_BATCH_ROWS = 128
_BATCH_BYTES = 4 << 20


def parquet_rows(binary: BinaryIO, name: str) -> Iterator[Row]:
    file = pq.ParquetFile(binary, buffer_size=1 << 20, pre_buffer=False)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    size = sum(group.total_byte_size for group in groups)
    batches = file.iter_batches(_at_once(file.metadata.num_rows, size), use_threads=False)
    return _rows(file.schema_arrow.names, batches, name)


def arrow_rows(binary: BinaryIO, name: str) -> Iterator[Row]:
    """One ending stands for two formats: `datasets` writes the stream, and pandas the file."""
    is_file = binary.read(6) == b"ARROW1"
    binary.seek(0)
    # A thread of Arrow's that still holds our bytes when Python exits aborts the process.
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if is_file:
        reader = pa.ipc.open_file(binary, options=options)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        reader = batches = pa.ipc.open_stream(binary, options=options)
    return batch_rows(reader.schema.names, batches, name)


def batch_rows(columns: list[str], batches: Iterable[pa.RecordBatch], name: str) -> Iterator[Row]:
    return _rows(columns, (part for batch in batches for part in _slices(batch)), name)


def _slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    rows = _at_once(len(batch), batch.get_total_buffer_size())
    return (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _at_once(rows: int, size: int) -> int:
    """How many to read at a time, of `rows` that take `size` bytes."""
    return min(_BATCH_ROWS, 1 + rows * _BATCH_BYTES // max(size, 1))


def _rows(columns: list[str], batches: Iterable[pa.RecordBatch], name: str) -> Iterator[Row]:
    if twice := next((column for column in columns if columns.count(column) > 1), None):
        raise UsageError(f'{name}: two columns are named "{twice}"; rename one')
    number = 0
    for batch in batches:
        batch.validate(full=True)  # Arrow has no checksum, and a bad offset would crash us.
        for cells in zip(*(_plain(array).to_pylist() for array in batch.columns), strict=True):
            number += 1
            yield Row(dict(zip(columns, cells, strict=True)), f"{name}, row {number}")


def _plain(array: pa.Array) -> pa.Array:
    """Times as text, and a float32 by way of its shortest digits, so that 0.1 stays 0.1."""
    as_text = _retyped(array.type, pa.string())
    if as_text == array.type:
        return array
    return array.cast(as_text).cast(_retyped(array.type, pa.float64()))


def _retyped(kind: pa.DataType, for_float32: pa.DataType) -> pa.DataType:
    if pa.types.is_float32(kind):
        return for_float32
    if pa.types.is_temporal(kind):
        return pa.string()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_retyped(field.type, for_float32)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_retyped(kind.value_type, for_float32)))
    return kind
