"""Parquet and Arrow, a few rows at a time.

No thread of Arrow's gets a Python file: one that holds it when Python exits aborts the process.
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileOpener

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
    if is_file:
        with _as_arrows_own(binary) as source:
            file = pa.ipc.open_file(source)
            batches = map(file.get_batch, range(file.num_record_batches))
            yield from batch_rows(file.schema.names, batches, name)
    else:
        stream = pa.ipc.open_stream(binary, options=pa.ipc.IpcReadOptions(use_threads=False))
        yield from batch_rows(stream.schema.names, stream, name)


@contextmanager
def _as_arrows_own(binary: BinaryIO) -> Iterator[pa.NativeFile]:
    """Arrow reads a file's footer on a thread, whatever the options say."""
    with ExitStack() as stack:
        if isinstance(binary, LocalFileOpener):
            path = binary.path
        else:
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="rollout-"))
            shutil.copyfileobj(binary, copy)
            copy.flush()
            path = copy.name
        yield stack.enter_context(pa.OSFile(path))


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
