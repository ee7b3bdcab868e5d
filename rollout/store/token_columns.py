"""Per-token data as Arrow lists and back, with no Python object made for a token.

What was not measured is null in a column, and NaN or `NO_ID` in memory.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from rollout.core.generation import ID_BYTES
from rollout.core.token_data import NO_ID, PerToken, TokenData

_IDS, _LOGPROBS = pa.list_(pa.int32()), pa.list_(pa.float32())
_PROMPT = "prompt_token_ids"
PER_TOKEN = dict(
    zip(PerToken._fields, (_IDS, _LOGPROBS, pa.list_(_IDS), pa.list_(_LOGPROBS)), strict=True)
)
TOKEN_COLUMNS = {_PROMPT: _IDS, **PER_TOKEN}


def to_columns(rows: Sequence[TokenData | None]) -> dict[str, pa.Array]:
    if not any(rows):
        return {name: pa.nulls(len(rows), kind) for name, kind in TOKEN_COLUMNS.items()}
    values = [(row.prompt_ids, *row.whole()) if row else (b"", *PerToken()) for row in rows]
    tops = [row.top if row else 0 for row in rows]
    columns = zip(TOKEN_COLUMNS.items(), zip(*values, strict=True), strict=True)
    return {name: _column(cells, tops, kind) for (name, kind), cells in columns}


def _column(cells: Sequence[bytes], tops: Sequence[int], kind: pa.ListType) -> pa.Array:
    lengths = np.array([len(cell) // ID_BYTES for cell in cells], np.int64)
    if pa.types.is_list(kind.value_type):
        values = _values(cells, kind.value_type.value_type)
        lengths //= np.maximum(tops, 1)
        return _lists(_lists(values, np.repeat(tops, lengths)), lengths)
    return _lists(_values(cells, kind.value_type), lengths)


def _values(cells: Sequence[bytes], kind: pa.DataType) -> pa.Array:
    if kind == pa.int32():
        ids = np.frombuffer(b"".join(cells), np.int32)
        return pa.array(ids, mask=ids == NO_ID)
    return pa.array(np.frombuffer(b"".join(cells), np.float32), from_pandas=True)


def _lists(values: pa.Array, lengths: np.ndarray) -> pa.Array:
    """An empty one is null."""
    offsets = pa.array(np.concatenate(([0], np.cumsum(lengths))), pa.int32())
    return pa.ListArray.from_arrays(offsets, values, mask=pa.array(lengths == 0))


def from_columns(
    rows: pa.RecordBatch | pa.StructArray, names: Collection[str]
) -> list[TokenData | None]:
    """The reverse of `to_columns`, from those of the columns that are named."""
    get = rows.field if isinstance(rows, pa.StructArray) else rows.column
    columns = {name: get(name) for name in names}
    if all(column.null_count == len(rows) for column in columns.values()):
        return [None] * len(rows)
    return [_row(columns, index) for index in range(len(rows))]


def _row(columns: dict[str, pa.Array], index: int) -> TokenData | None:
    cells, top = {}, 0
    for name, column in columns.items():
        if (values := column[index].values) is None:
            continue
        if pa.types.is_list(values.type):
            top, values = len(values[0]), values.flatten()
        if values.type == pa.int32():
            values = values.fill_null(NO_ID)
        cells[name] = values.to_numpy(zero_copy_only=False).tobytes()
    return TokenData(cells.pop(_PROMPT, b""), top, PerToken(**cells)) if cells else None
