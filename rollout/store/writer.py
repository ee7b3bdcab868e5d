"""Everything that a run in progress writes. One thread hands results in; another flushes them."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from rollout.core.node import Node, own_characters, token_bytes
from rollout.core.outcome import Failure, Result
from rollout.store.attempts import PartialSource, RunAttempt, write_attempt
from rollout.store.failures import sweep_failures, write_failures
from rollout.store.folder import Folder
from rollout.store.journal import Entry, Journal
from rollout.store.manifest import Manifest, ensure_manifest
from rollout.store.schema import Record
from rollout.store.shards import ShardLog

SHARD_BYTES = 48 << 20
"""As held in memory. The Parquet file is several times smaller."""
_ROW_BYTES = 2000
_LEVEL_BYTES = 20
"""What each level of the tree above a row adds to its position, its id and its parent's."""


class Writer:
    """It writes nothing until the first flush, so a run that cannot start leaves nothing behind."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.log = ShardLog(folder)
        self.failed: set[str] = set()
        """Problems that have failed in this attempt."""
        self._journal = Journal(folder)
        self.has_written = False
        self.write_start: Callable[[], None] | None = None
        """Stores what a resume from the folder needs, once the manifest is there."""
        self.source: PartialSource | None = None
        self._records: deque[tuple[Record, int]] = deque()
        """Each with its size."""
        self._failures: deque[Failure] = deque()
        self._entries: deque[Entry] = deque()
        self._skipped: list[Entry] = []
        self._commits_work = True
        self._bytes_in = self._bytes_out = 0  # Each has one writing thread.

    @property
    def backlog(self) -> float:
        """What waits to be committed, in shards."""
        return (self._bytes_in - self._bytes_out) / SHARD_BYTES

    def add(self, record: Record) -> None:
        size = _size(record, self.log.shares)
        self._bytes_in += size
        self._records.append((record, size))

    def fail(self, failure: Failure) -> None:
        self._failures.append(failure)
        self.failed.add(failure.problem_id)

    def note(self, entries: Iterable[Entry]) -> None:
        self._entries.extend(entries)

    def load_journal(self) -> dict[str, dict[str, Result]]:
        return self._journal.load(lambda i: i not in self.failed and i not in self.log)

    def flush(self, attempt: RunAttempt, commit: bool) -> None:
        """Make all that was handed in durable: in shards if `commit`, and otherwise journalled.

        After a `StorageError` nothing is lost, and the next flush takes up the rest.
        """
        if not self.has_written:
            ensure_manifest(self.folder, self.manifest)
            if self.write_start:
                self.write_start()
            self.has_written = True
        records = self._records.copy() if commit else deque()
        # The journal goes first, so that a slow or failing shard does not hold it up. It skips the
        # problems about to be committed, unless the last commit failed.
        self._write_journal({r.problem.id for r, _ in records if self._commits_work})
        self._write_attempt(replace(attempt, ended=False))
        failures = self._failures.copy()
        write_failures(self.folder, attempt.id, failures)
        _drop(self._failures, failures)

        self._commits_work = False
        while records:
            shard, size = [], 0
            while records and size < SHARD_BYTES * 1.5:
                record, record_size = records.popleft()
                shard.append(record)
                size += record_size
            self.log.append(shard)
            _drop(self._records, shard)
            self._bytes_out += size
        self._commits_work, self._skipped = True, []
        self._journal.sweep(self.log, self.failed)
        if attempt.ended:
            sweep_failures(self.folder, lambda problem_id: problem_id in self.log)
            self._write_attempt(attempt)

    def _write_attempt(self, attempt: RunAttempt) -> None:
        committed, code = self.log.tally.problems, self.manifest.code
        attempt = replace(attempt, committed=committed, source=self.source, code=code)
        write_attempt(self.folder, attempt)

    def _write_journal(self, skip: set[str]) -> None:
        new = self._entries.copy()
        entries = [*self._skipped, *new]
        ids = {i for i in {entry.problem_id for entry in entries} - skip if i not in self.log}
        self._journal.append([entry for entry in entries if entry.problem_id in ids])
        self._skipped = [entry for entry in entries if entry.problem_id in skip]
        _drop(self._entries, new)


def _size(record: Record, shares: bool) -> int:
    """Of its rows, which hold what their samples share only if the shards' format `shares`."""
    size = (_ROW_BYTES + 2 * len(record.problem.text) + len(record.problem.row)) * len(
        record.samples
    )
    for sample in record.samples:
        size += token_bytes(sample, shares)
        if not isinstance(sample, Node):
            size += len(sample.text) + len(sample.reasoning or "") + sum(map(len, sample.steps))
        elif shares:
            size += own_characters(sample) + _LEVEL_BYTES * len(sample.position)
        else:
            size += own_characters(sample) + 2 * len(sample.shared_output)
    return size


def _drop(queue: deque[Any], written: Iterable[object]) -> None:
    for _ in written:
        queue.popleft()
