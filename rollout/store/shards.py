"""The shard log, in which a problem is committed exactly once, whole.

Shard k is created only by a writer that has read the ids of every shard below k, and creation is
exclusive. So any number of writers are safe with no lock, and a plain glob never sees a duplicate.
Every shard has the columns of the first, so such a glob also reads a run that two releases wrote.
"""

import contextlib
import json
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import NamedTuple, TypeVar

import pyarrow as pa

from rollout.base.hashing import HashIndex, hash63
from rollout.errors import DamagedFile, StorageError
from rollout.store.checksums import UNREADABLE, CheckedFile, encode
from rollout.store.folder import READERS, Folder
from rollout.store.parts import Part, find_parts, group_rows
from rollout.store.schema import (
    ADDED,
    SCHEMA,
    SHARD_SCHEMA,
    SHAREABLE,
    Record,
    conform,
    to_shard,
    to_table,
)
from rollout.store.stored_records import from_stored
from rollout.store.tally import Tally
from rollout.store.token_columns import TOKEN_COLUMNS

T = TypeVar("T")

_NAME = re.compile(r"samples/part-(\d+)\.parquet")
_TALLY_KEY = b"rollout.tally"
_TO_JOIN = ("problem_id", "sample_id", "parent_id", *SHAREABLE, "markup", ADDED.name)


class ShardSummary(NamedTuple):
    tally: Tally
    problems: dict[str, int]
    """Each problem's content hash, by id."""
    schema: pa.Schema


def shard_name(number: int) -> str:
    return f"samples/part-{number:06d}.parquet"


def shard_numbers(folder: Folder) -> range:
    """Every number up to the last: a listing may miss a shard that is created while it runs."""
    found = (_NAME.fullmatch(name) for name in folder.names("samples", ".parquet"))
    return range(max((int(match[1]) + 1 for match in found if match), default=0))


def read_shard(
    folder: Folder, number: int, columns: Sequence[str] | None, part: Part | None = None
) -> pa.Table | None:
    """In today's schema, whichever release wrote the shard.

    If some of the values are shared between rows, it has all the columns that `to_records` needs
    to make them whole, `added` among them.
    """
    schema = SCHEMA if columns is None else pa.schema(map(SCHEMA.field, columns))

    def rows(shard: CheckedFile) -> pa.Table:
        stored = set(shard.schema.names)
        groups, wanted = part.groups if part else None, schema
        if ADDED.name in stored and not {*SHAREABLE, *TOKEN_COLUMNS}.isdisjoint(schema.names):
            added = shard.read([ADDED.name], groups)[ADDED.name]
            if added.null_count < len(added):
                needed = dict.fromkeys((*schema.names, *_TO_JOIN))
                wanted = pa.schema(map(SHARD_SCHEMA.field, needed))
        names = [name for name in wanted.names if name in stored]
        return conform(shard.read(names, groups), wanted)

    return _read(folder, number, rows)


def read_parts(folder: Folder, number: int) -> list[Part]:
    def parts(shard: CheckedFile) -> list[Part]:
        problem_ids = shard.read(["problem_id"])["problem_id"].to_pylist()
        return list(find_parts(problem_ids, shard.metadata))

    return _read(folder, number, parts) or []


def read_summary(folder: Folder, number: int, ids: bool = True) -> ShardSummary | None:
    def summary(shard: CheckedFile) -> ShardSummary:
        tally = from_stored(Tally, json.loads(shard.metadata.metadata[_TALLY_KEY]))
        if not ids:
            return ShardSummary(tally, {}, shard.schema)
        columns = shard.read(["problem_id", "problem_hash"]).to_pydict().values()
        return ShardSummary(tally, dict(zip(*columns, strict=True)), shard.schema)

    return _read(folder, number, summary)


def _read(folder: Folder, number: int, take: Callable[[CheckedFile], T]) -> T | None:
    name = shard_name(number)
    with contextlib.suppress(StorageError), folder.open(name) as file:
        return None if file is None else take(CheckedFile(file))
    # A failed transfer and a damaged file raise alike. In memory, only damage can.
    data = folder.read(name)
    try:
        return None if data is None else take(CheckedFile(pa.BufferReader(data)))
    except UNREADABLE as error:
        raise DamagedFile(
            f"{folder.url}/{name} is damaged ({str(error).strip()!a}). Restore it from a copy. Or, "
            "while nothing writes to that run, delete the file and run the command that began "
            "the run, which solves the file's problems again"
        ) from error


def read_summaries(folder: Folder, numbers: range, ids: bool) -> Iterator[tuple[int, ShardSummary]]:
    with ThreadPoolExecutor(READERS) as readers:
        for start in range(0, len(numbers), READERS):
            chunk = numbers[start : start + READERS]
            summaries = readers.map(lambda number: read_summary(folder, number, ids), chunk)
            yield from ((n, found) for n, found in zip(chunk, summaries, strict=True) if found)


class ShardLog:
    """One thread appends; any thread may look problems up."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._committed = HashIndex()
        self._lock = threading.Lock()
        self._schema = SHARD_SCHEMA
        self.tally = Tally()
        numbers = shard_numbers(folder)
        for number, summary in read_summaries(folder, numbers, ids=True):
            if any(problem_id in self for problem_id in summary.problems):
                raise DamagedFile(
                    f"{folder.url}/{shard_name(number)} repeats problems of an earlier shard, as "
                    "when a lost one is put back after a resume. While nothing writes to that "
                    "run, delete this file and run the command that began the run"
                )
            self._absorb(summary)
        self._next = len(numbers)

    @property
    def shares(self) -> bool:
        """Whether rows may hold only what they add. Not in a run that began with format 1."""
        return ADDED.name in self._schema.names

    def content_hash(self, problem_id: str) -> int | None:
        """That of the committed problem with this id, if there is one."""
        with self._lock:
            return self._committed.get(hash63(problem_id))

    def __contains__(self, problem_id: object) -> bool:
        return isinstance(problem_id, str) and self.content_hash(problem_id) is not None

    def count(self, index: int, partitions: int) -> int:
        """Committed problems in one partition."""
        with self._lock:
            return self._committed.count_congruent(index, partitions)

    def append(self, records: Sequence[Record]) -> None:
        """Commit those of `records` that nobody has. After a `StorageError`, call it again."""
        refused: StorageError | None = None
        while True:
            while summary := read_summary(self._folder, self._next):
                self._absorb(summary)
                self._next, refused = self._next + 1, None
            if refused:
                raise refused
            records = list({r.problem.id: r for r in records if r.problem.id not in self}.values())
            if not records:
                return
            table = to_shard(records) if self.shares else to_table(records)
            table, tally = conform(table, self._schema), Tally.of(records)
            try:
                self._folder.create(shard_name(self._next), _encode(table, tally))
            except StorageError as error:
                refused = error
                continue
            hashes = {r.problem.id: r.problem.content_hash for r in records}
            self._absorb(ShardSummary(tally, hashes, self._schema))
            self._next += 1
            return

    def _absorb(self, summary: ShardSummary) -> None:
        with self._lock:
            for problem_id, content_hash in summary.problems.items():
                self._committed.add(hash63(problem_id), content_hash)
        self.tally += summary.tally
        self._schema = summary.schema.remove_metadata()


def _encode(table: pa.Table, tally: Tally) -> bytes:
    rows = group_rows(table["problem_id"].to_pylist(), table.nbytes)
    # Statistics of free text are of no use, and would swell the footer that `status` reads.
    indexed = [f.name for f in table.schema if pa.types.is_primitive(f.type)] + ["problem_id"]
    metadata = {_TALLY_KEY: json.dumps(asdict(tally))}
    return encode(table, metadata, rows, write_statistics=indexed)
