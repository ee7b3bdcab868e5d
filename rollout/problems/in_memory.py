"""Problems that a program holds, as a file, so that they are read by the rules of any other."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rollout.errors import UsageError
from rollout.problems.formats.arrow import batch_rows
from rollout.problems.values import to_json

_DATASET_BATCH = 1024
_KINDS = "a list of strings or dicts, a DataFrame, an Arrow table, a Dataset or a path"


def write_problems(problems: Any, file: Path) -> str:
    """Write them as JSON Lines, and give a hash of what was written."""
    content = hashlib.blake2b()
    with file.open("wb") as lines:
        for number, row in enumerate(_rows(problems), 1):
            if isinstance(row, str):
                row = {"problem": row}
            if not isinstance(row, Mapping):
                kind = type(row).__name__
                raise UsageError(f"problems: item {number} is of type {kind}, not text or a dict")
            line = f"{to_json(_plain(row))}\n".encode()
            content.update(line)
            lines.write(line)
        if not lines.tell():
            raise UsageError("problems: there are none")
    return content.hexdigest()


def _rows(problems: Any) -> Iterator[Any]:
    # A program that holds one of their tables has imported them.
    pandas, datasets = sys.modules.get("pandas"), sys.modules.get("datasets")
    if pandas and isinstance(problems, pandas.DataFrame):
        narrow = problems.select_dtypes(["float32", "float16"]).columns
        widened = problems.astype(dict.fromkeys(narrow, str)).astype(dict.fromkeys(narrow, float))
        # A column of whole numbers with a gap in it is held as floats.
        yield from widened.convert_dtypes().to_dict("records")
    elif isinstance(problems, pa.Table):
        rows = batch_rows(problems.column_names, problems.to_batches(), "problems")
        yield from (row.values for row in rows)
    elif datasets and isinstance(problems, datasets.Dataset):
        for table in problems.with_format("arrow").iter(_DATASET_BATCH):
            yield from _rows(table)
    elif isinstance(problems, Mapping):
        keys = ", ".join(map(str, problems))
        raise UsageError(f"problems: give {_KINDS}, and not a mapping (of {keys})")
    elif isinstance(problems, Iterable) and not isinstance(problems, bytes):
        yield from problems
    else:
        raise UsageError(f"problems: give {_KINDS}, and not {type(problems).__name__}")


def _plain(value: Any) -> Any:
    """NumPy's arrays and scalars as Python's own. A float32 goes by its digits: 2.7 stays 2.7."""
    if isinstance(value, np.floating):
        return float(str(value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    return value
