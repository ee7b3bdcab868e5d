"""Divides a shard into parts of a few megabytes, so that it can be read a part at a time."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow.parquet as pq

PART_BYTES = 4 << 20
"""As held in memory. One problem may be larger."""


class Part(NamedTuple):
    """Consecutive row groups that hold whole problems."""

    groups: range
    problems: list[str]
    size: int
    """In bytes, uncompressed."""


def group_rows(problem_ids: Sequence[str], size: int) -> list[int]:
    """How many rows to put in each row group of a table of `size` bytes. No problem is split."""
    enough = len(problem_ids) * PART_BYTES / max(size, 1)
    counts = [0]
    for _, rows in itertools.groupby(problem_ids):
        if counts[-1] >= enough:
            counts.append(0)
        counts[-1] += len(list(rows))
    return counts


def find_parts(problem_ids: Sequence[str], metadata: pq.FileMetaData) -> Iterator[Part]:
    """Earlier releases let a problem run on into the next row group."""
    first_group = first_row = end_row = size = 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        end_row += group.num_rows
        size += group.total_byte_size
        if end_row == len(problem_ids) or problem_ids[end_row] != problem_ids[end_row - 1]:
            problems = list(dict.fromkeys(problem_ids[first_row:end_row]))
            yield Part(range(first_group, number + 1), problems, size)
            first_group, first_row, size = number + 1, end_row, 0
