"""Finished requests of problems that are not committed yet, kept so that a crash costs seconds."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from rollout.core.generation import Completion
from rollout.core.outcome import Result
from rollout.core.scoring import Scores
from rollout.store.folder import Folder
from rollout.store.stored_records import from_stored

# A new field of `Completion` or `Scores` goes here too. Older segments give it its default.
_COMPLETION = pa.struct(
    {
        **dict.fromkeys(("text", "finish"), pa.string()),
        **dict.fromkeys(("prompt_tokens", "generated_tokens", "cached_tokens"), pa.int64()),
        **dict.fromkeys(("ids", "offsets"), pa.binary()),
        "opened": pa.bool_(),
        "controls": pa.list_(pa.string()),
    }
)
_SCORES = pa.struct(
    {
        "status": pa.string(),
        "score": pa.float64(),
        "step_scores": pa.list_(pa.float64()),
        **dict.fromkeys(("tokens", "cached_tokens"), pa.int64()),
    }
)
_SCHEMA = pa.schema(
    {"problem_id": pa.string(), "key": pa.string(), "completion": _COMPLETION, "scores": _SCORES}
)
# Not ".parquet", so that a recursive glob of the run finds only its samples.
_SUFFIX = ".segment"


class Entry(NamedTuple):
    problem_id: str
    key: str
    result: Result


class Journal:
    """Segments are immutable. Each is deleted once all its problems are committed or failed."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._segments: dict[str, list[str]] = {}

    def load(self, wanted: Callable[[str], bool]) -> dict[str, dict[str, Result]]:
        """Results by problem and key, from the segments of every writer."""
        replay: dict[str, dict[str, Result]] = {}
        for name, data in self._folder.read_all("journal", _SUFFIX):
            rows = pq.ParquetFile(pa.BufferReader(data)).read().to_pylist()
            self._segments[name] = list({row["problem_id"] for row in rows})
            for row in rows:
                if wanted(row["problem_id"]):
                    replay.setdefault(row["problem_id"], {}).setdefault(row["key"], _result(row))
        return replay

    def append(self, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        problem_ids, keys, results = zip(*entries, strict=True)
        completions = [vars(r) if isinstance(r, Completion) else None for r in results]
        scores = [vars(r) if isinstance(r, Scores) else None for r in results]
        table = pa.table([problem_ids, keys, completions, scores], schema=_SCHEMA)
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd", write_statistics=False)
        name = f"journal/{uuid.uuid4().hex}{_SUFFIX}"
        # Noted first: the write may land although it reports a failure.
        self._segments[name] = list(set(problem_ids))
        self._folder.put(name, bytes(sink.getvalue()))

    def sweep(self, settled: Callable[[str], bool]) -> None:
        for name, problem_ids in list(self._segments.items()):
            while problem_ids and settled(problem_ids[-1]):
                problem_ids.pop()
            if not problem_ids:
                self._folder.delete(name)
                del self._segments[name]


def _result(row: dict[str, Any]) -> Result:
    if completion := row["completion"]:
        completion["controls"] = tuple(completion.get("controls") or ())
        return from_stored(Completion, completion)
    scores = row["scores"]
    if scores["step_scores"] is not None:
        scores["step_scores"] = tuple(scores["step_scores"])
    return from_stored(Scores, scores)
