"""Reading a stored run, finished or not."""

import os
from collections.abc import Iterator, Sequence

import pyarrow as pa

from rollout.core.outcome import Failure
from rollout.errors import UsageError, suggest
from rollout.store.attempts import read_attempts
from rollout.store.failures import read_failures
from rollout.store.folder import Folder
from rollout.store.manifest import read_manifest
from rollout.store.parts import Part
from rollout.store.schema import ADDED, LARGE, SCHEMA, SHAREABLE, Record, to_records
from rollout.store.shards import ShardLog, read_parts, read_shard, read_summaries, shard_numbers
from rollout.store.status import Status
from rollout.store.tally import Tally
from rollout.store.token_columns import TOKEN_COLUMNS, to_columns


class Run:
    """What `rollout.open` returns. Each call reads storage anew."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = Folder(os.fspath(path))
        self.path = self.folder.url
        manifest = read_manifest(self.folder)
        if manifest is None:
            raise UsageError(f"{self.path}: there is no run here (no run.json)")
        self.manifest = manifest
        self.config = manifest.config

    def __repr__(self) -> str:
        return f"Run({self.path!r})"

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows, a shard or less at a time. No problem is split between two tables."""
        for table in self._stored(columns):
            if ADDED.name in table.column_names:
                yield from _whole(table, columns or SCHEMA.names)
            else:
                yield table

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """All the rows, in memory."""
        tables = list(self.tables(columns))
        return pa.concat_tables(tables or [SCHEMA.empty_table().select(columns or SCHEMA.names)])

    def records(self, columns: Sequence[str] | None = None) -> Iterator[Record]:
        """Each problem with its samples. Fields outside `columns` keep their defaults."""
        wanted = columns and list(dict.fromkeys(["problem_id", "sample_id", *columns]))
        for table in self._stored(wanted):
            yield from to_records(table)

    def has(self, column: str) -> bool:
        """Whether any row has a value in this column."""
        return any(table[column].null_count < len(table) for table in self.tables([column]))

    def failures(self) -> list[Failure]:
        """Problems that failed and have not succeeded since."""
        return self._survey()[1]

    def status(self) -> Status:
        attempts = read_attempts(self.folder)
        tally, failures = self._survey()
        status = Status.of(self.path, self.manifest, tally, attempts, len(failures))
        witnessed = max((attempt.committed for attempt in attempts), default=0)
        if status.state != "unfinished" and 0 < witnessed < tally.problems:
            ShardLog(self.folder)  # A shard has appeared since. This raises if it repeats others.
        return status

    def _stored(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """A shard at a time, or a few megabytes of it if any of the columns can be large."""
        for name in columns or ():
            if name not in SCHEMA.names:
                raise UsageError(f'unknown column "{name}"; {suggest(name, SCHEMA.names)}')
        whole: list[Part | None] = [None]
        is_large = not LARGE.isdisjoint(columns or SCHEMA.names)
        for number in shard_numbers(self.folder):
            for part in read_parts(self.folder, number) if is_large else whole:
                if (table := read_shard(self.folder, number, columns, part)) is not None:
                    yield table

    def _survey(self) -> tuple[Tally, list[Failure]]:
        tally, failures = Tally(), read_failures(self.folder)
        for _, summary in read_summaries(self.folder, shard_numbers(self.folder), bool(failures)):
            tally += summary.tally
            for problem_id in failures.keys() & summary.problems.keys():
                del failures[problem_id]
        return tally, list(failures.values())


def _whole(shard: pa.Table, columns: Sequence[str]) -> Iterator[pa.Table]:
    """A problem at a time, since its rows can be a hundred times larger with nothing shared."""
    start = 0
    for _, samples in to_records(shard):
        table = shard.slice(start, len(samples)).select(columns)
        start += len(samples)
        tokens = to_columns([sample.token_data for sample in samples])
        for index, column in enumerate(table.schema):
            if column.name in TOKEN_COLUMNS:
                table = table.set_column(index, column, tokens[column.name])
            elif column.name in SHAREABLE:
                values = [getattr(sample, column.name) for sample in samples]
                table = table.set_column(index, column, pa.array(values, column.type))
        yield table
