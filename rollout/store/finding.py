"""Finds a few problems in a run of any size, reading text only for those."""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

from rollout.store.folder import READERS, Folder
from rollout.store.schema import Record, to_records
from rollout.store.shards import read_parts, read_shard, shard_numbers

Conditions = Mapping[str, Collection[str]]
"""A row must hold one of the values in each of these columns."""


def find_problems(folder: Folder, conditions: Conditions) -> Iterator[Record]:
    """Each problem that has such a row, whole, in stored order. Stop iterating to stop reading."""
    for number, problem_ids in _matching_ids(folder, conditions):
        for part in read_parts(folder, number):
            if wanted := problem_ids.intersection(part.problems):
                table = read_shard(folder, number, None, part)
                assert table is not None
                rows = table.filter(pc.is_in(table["problem_id"], pa.array(list(wanted))))
                yield from to_records(rows)


def _matching_ids(folder: Folder, conditions: Conditions) -> Iterator[tuple[int, set[str]]]:
    def ids_in(number: int) -> set[str]:
        table = read_shard(folder, number, list(dict.fromkeys(["problem_id", *conditions])))
        if table is None:
            return set()
        for column, values in conditions.items():
            table = table.filter(pc.is_in(table[column], pa.array(list(values), pa.string())))
        return set(pc.unique(table["problem_id"]).to_pylist())

    numbers, start = shard_numbers(folder), 0
    with ThreadPoolExecutor(READERS) as readers:
        while start < len(numbers):
            # The first shard alone, since it often has all that is wanted.
            some = numbers[start : start + (READERS if start else 1)]
            found = zip(some, readers.map(ids_in, some), strict=True)
            yield from ((number, ids) for number, ids in found if ids)
            start += len(some)
