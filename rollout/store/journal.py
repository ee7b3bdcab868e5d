"""What requests gave for problems that are not committed yet, so that a crash costs seconds."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rollout.core.generation import Completion
from rollout.core.grading import Graded
from rollout.core.outcome import Result
from rollout.core.pieces import Piece, longest_start
from rollout.core.scoring import Scores
from rollout.store.checksums import UNREADABLE, CheckedFile, encode
from rollout.store.folder import Folder
from rollout.store.stored_records import from_stored

log = logging.getLogger("rollout")

# A new field of `Completion` or `Scores` goes here too. Older segments give it its default.
_COMPLETION = pa.struct(
    {
        **dict.fromkeys(("text", "finish"), pa.string()),
        **dict.fromkeys(("prompt_tokens", "generated_tokens", "cached_tokens"), pa.int64()),
        **dict.fromkeys(("ids", "offsets"), pa.binary()),
        "opened": pa.bool_(),
        "controls": pa.list_(pa.string()),
        "thinking_cut": pa.bool_(),
        **dict.fromkeys(("prompt_ids", "token_ids", "logprobs"), pa.binary()),
        **dict.fromkeys(("top_ids", "top_logprobs"), pa.binary()),
    }
)
_SCORES = pa.struct(
    {
        "status": pa.string(),
        "score": pa.float64(),
        "step_scores": pa.list_(pa.float64()),
        **dict.fromkeys(("tokens", "cached_tokens", "inherited"), pa.int64()),
    }
)
_GRADED = pa.struct(
    {
        **dict.fromkeys(("answer", "rule", "verdict", "feedback"), pa.string()),
        "correct": pa.bool_(),
        "reward": pa.float64(),
    }
)
_PIECE = pa.struct(
    {
        **dict.fromkeys(("ids", "logprobs", "top_ids", "top_logprobs"), pa.binary()),
        **dict.fromkeys(("start", "checksum"), pa.int64()),
    }
)
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("problem_id", "key"), pa.string()),
        "completion": _COMPLETION,
        "scores": _SCORES,
        "graded": _GRADED,
        "piece": _PIECE,
    }
)
# Not ".parquet", so that a recursive glob of the run finds only its samples.
_SUFFIX = ".segment"
_PLAIN: dict[str, Any] = {"write_statistics": False, "use_dictionary": False}


class Entry(NamedTuple):
    problem_id: str
    key: str
    result: Result


class Journal:
    """A segment is deleted once all its problems are committed, and otherwise only shrinks."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._segments: dict[str, list[str]] = {}
        """For each, the problems that may still be in progress."""
        self._failed: dict[str, set[str]] = {}
        """Of each segment's other problems, those that failed."""
        self._mixed: set[str] = set()
        """Segments that hold results of committed problems."""

    def load(self, wanted: Callable[[str], bool]) -> dict[str, dict[str, Result]]:
        """Results by problem and key, from the segments of every writer.

        A request that had not finished has one piece, with as much of its start as was kept.
        """
        replay: dict[str, dict[str, Result]] = {}
        pieces: dict[tuple[str, str], list[Piece]] = defaultdict(list)
        for name, data in self._folder.read_all("journal", _SUFFIX):
            rows = self._decode(name, data).to_pylist()
            self._segments[name] = list({row["problem_id"] for row in rows})
            for row in rows:
                if not wanted(row["problem_id"]):
                    continue
                if piece := row.get("piece"):
                    pieces[row["problem_id"], row["key"]].append(Piece(**piece))
                else:
                    replay.setdefault(row["problem_id"], {}).setdefault(row["key"], _result(row))
        for (problem_id, key), found in pieces.items():
            if key not in replay.get(problem_id, ()) and (kept := longest_start(found)).ids:
                replay.setdefault(problem_id, {})[key] = kept
        return replay

    def append(self, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        problem_ids, keys, results = zip(*entries, strict=True)
        completions = [vars(r) if isinstance(r, Completion) else None for r in results]
        scores = [vars(r) if isinstance(r, Scores) else None for r in results]
        graded = [r._asdict() if isinstance(r, Graded) else None for r in results]
        pieces = [r._asdict() if isinstance(r, Piece) else None for r in results]
        table = pa.table([problem_ids, keys, completions, scores, graded, pieces], schema=_SCHEMA)
        name = f"journal/{uuid.uuid4().hex}{_SUFFIX}"
        # Noted first: the write may land although it reports a failure.
        self._segments[name] = list(set(problem_ids))
        self._folder.put(name, encode(table, **_PLAIN))

    def sweep(self, committed: Container[str], failed: Container[str]) -> None:
        """Of a segment with no problem in progress, keep only the results of those that failed."""
        for name, problem_ids in list(self._segments.items()):
            while problem_ids:
                if problem_ids[-1] in committed:
                    self._mixed.add(name)
                elif problem_ids[-1] in failed:
                    self._failed.setdefault(name, set()).add(problem_ids[-1])
                else:
                    break
                problem_ids.pop()
            if problem_ids:
                continue
            if name not in self._failed:
                self._folder.delete(name)
            elif name in self._mixed:
                self._shrink(name, self._failed[name])
            del self._segments[name]
            self._failed.pop(name, None)
            self._mixed.discard(name)

    def _shrink(self, name: str, problem_ids: set[str]) -> None:
        if (data := self._folder.read(name)) is not None:
            table = self._decode(name, data)
            kept = table.filter(pc.field("problem_id").isin(problem_ids))
            self._folder.put(name, encode(kept, **_PLAIN))

    def _decode(self, name: str, data: bytes) -> pa.Table:
        try:
            return CheckedFile(pa.BufferReader(data)).read()
        except UNREADABLE:
            log.warning(
                "%s/%s is damaged and is skipped, so its requests are made again",
                *(self._folder.url, name),
            )
            return _SCHEMA.empty_table()


def has_journal(folder: Folder) -> bool:
    return bool(folder.names("journal", _SUFFIX))


def _result(row: dict[str, Any]) -> Result:
    if completion := row["completion"]:
        completion["controls"] = tuple(completion.get("controls") or ())
        return from_stored(Completion, completion)
    if graded := row.get("graded"):
        return Graded(**graded)
    scores = row["scores"]
    if scores["step_scores"] is not None:
        scores["step_scores"] = tuple(scores["step_scores"])
    return from_stored(Scores, scores)
