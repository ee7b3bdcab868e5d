"""The one table that every strategy writes. docs/output.md describes each column.

To add a column, give `Sample` a field that defaults to None, and put its name and type at the end
of `_SAMPLE_COLUMNS`. Older shards then read it as null. A run that began without the column goes
on without it, also when resumed, so the code that reads it must expect null. No column is ever
removed, renamed or given another type.
"""

import itertools
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa

from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.core.reasoning import Markup
from rollout.core.sample import Position, Sample, position_id
from rollout.store import format_1
from rollout.store.parts import PART_BYTES

_TEXT, _COUNT, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()

_PROBLEM_COLUMNS = {
    "problem_id": (_TEXT, "id"),
    "problem_hash": (_COUNT, "content_hash"),
    "problem": (_TEXT, "text"),
    "gold": (_TEXT, "gold"),
    "input": (_TEXT, "row"),
}
_SAMPLE_COLUMNS = {
    "kind": _TEXT,
    "origin": _TEXT,
    "request_key": _TEXT,
    "prompt": pa.list_(pa.struct([("role", _TEXT), ("content", _TEXT)])),
    "reasoning": _TEXT,
    "text": _TEXT,
    "steps": pa.list_(_TEXT),
    "finish_reason": _TEXT,
    "notes": pa.list_(_TEXT),
    "answer": _TEXT,
    "answer_rule": _TEXT,
    "answer_group": _COUNT,
    "verdict": _TEXT,
    "correct": _FLAG,
    "score": _REAL,
    "score_status": _TEXT,
    "step_scores": pa.list_(_REAL),
    "rank_score": _REAL,
    "pruned": _FLAG,
    "candidate": _FLAG,
    "selected": _FLAG,
    "step_successes": pa.list_(_COUNT),
    "step_rollouts": pa.list_(_COUNT),
    "step_truncated": pa.list_(_COUNT),
    "step_ungraded": pa.list_(_COUNT),
    "step_labels": pa.list_(_FLAG),
    "step_inferred": pa.list_(_FLAG),
    "step_values": pa.list_(_REAL),
    "step_advantages": pa.list_(_REAL),
    "length_tokens": _COUNT,
    "prompt_tokens": _COUNT,
    "cached_tokens": _COUNT,
    "generated_tokens": _COUNT,
    "verifier_tokens": _COUNT,
    "verifier_cached_tokens": _COUNT,
    "reused_tokens": _COUNT,
    "markup": pa.struct({"before": _TEXT, "between": _TEXT, "after": _TEXT, "opened": _FLAG}),
    "special_token": _TEXT,
    "difficulty_bin": _COUNT,
    "reward": _REAL,
    "feedback": _TEXT,
    "thinking_cut": _FLAG,
    "judge_prompt_tokens": _COUNT,
    "judge_generated_tokens": _COUNT,
}
SCHEMA = pa.schema(
    [
        *((name, kind) for name, (kind, _) in _PROBLEM_COLUMNS.items()),
        ("sample_id", _TEXT),
        ("parent_id", _TEXT),
        *_SAMPLE_COLUMNS.items(),
    ]
)


class Record(NamedTuple):
    """A problem and all its rows: the unit that is committed."""

    problem: Problem
    samples: list[Sample]


def to_table(records: Sequence[Record]) -> pa.Table:
    samples = [sample for record in records for sample in record.samples]
    owners = pa.array([i for i, record in enumerate(records) for _ in record.samples], pa.int32())
    columns = [
        pa.array([getattr(record.problem, name) for record in records], kind).take(owners)
        for kind, name in _PROBLEM_COLUMNS.values()
    ]
    columns.append(pa.array([sample.id for sample in samples], _TEXT))
    columns.append(pa.array([s.parent and position_id(s.parent) for s in samples], _TEXT))
    for name, kind in _SAMPLE_COLUMNS.items():
        columns.append(pa.array(list(map(attrgetter(name), samples)), kind))
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` with exactly the columns of `schema`. Those that it lacks are null."""
    present = set(table.column_names)
    columns = [
        table[column.name] if column.name in present else pa.nulls(len(table), column.type)
        for column in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def to_records(table: pa.Table) -> Iterator[Record]:
    """The reverse of `to_table`. Columns that `table` lacks are left at their defaults."""
    at_once = min(1024, 1 + len(table) * PART_BYTES // max(table.nbytes, 1))
    rows = (row for batch in table.to_batches(at_once) for row in batch.to_pylist())
    for problem_id, group in itertools.groupby(rows, key=lambda row: row["problem_id"]):
        first, *others = group
        problem = Problem(
            problem_id, first.get("problem", ""), first.get("gold"), first.get("input", "{}")
        )
        yield Record(problem, [_sample(row) for row in (first, *others)])


def _sample(row: dict[str, Any]) -> Sample:
    values = {name: value for name, value in row.items() if name in _SAMPLE_COLUMNS}
    for name in ("steps", "notes", "step_scores"):
        if values.get(name) is not None:
            values[name] = tuple(values[name])
    if values.get("prompt") is not None:
        values["prompt"] = tuple(Message(**message) for message in values["prompt"])
    if values.get("markup") is not None:
        values["markup"] = Markup(**values["markup"])
    if values.get("difficulty_bin") is None and values.get("notes"):
        values["difficulty_bin"] = format_1.difficulty_bin(values["notes"])
    values["thinking_cut"] = bool(values.get("thinking_cut"))
    parent = row.get("parent_id")
    return Sample(_position(row["sample_id"]), _position(parent) if parent else None, **values)


def _position(sample_id: str) -> Position:
    return tuple(map(int, sample_id.split(".")))
