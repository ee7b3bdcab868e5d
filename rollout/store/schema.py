"""The one table that every strategy writes. docs/output.md describes each column.

To add a column, give `Sample` a field that defaults to None, and put its name and type at the end
of `_SAMPLE_COLUMNS`. Older shards then read it as null. A run that began without the column goes
on without it, also when resumed, so the code that reads it must expect null. No column is ever
removed, renamed or given another type.

In a shard, an unfinished row that continues a long parent holds only what it adds, in the
further column `added`, with null for the values that this stands for. Readers get them whole.
"""

import itertools
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa

from rollout.core.messages import Message
from rollout.core.node import Added, Spans, join, separate
from rollout.core.problem import Problem
from rollout.core.reasoning import Markup
from rollout.core.sample import Position, Sample, position_id
from rollout.core.token_data import PerToken, TokenData
from rollout.store import format_1
from rollout.store.parts import PART_BYTES
from rollout.store.token_columns import PER_TOKEN, TOKEN_COLUMNS, from_columns, to_columns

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
        *TOKEN_COLUMNS.items(),
    ]
)
LARGE = frozenset(
    ("problem", "input", "prompt", "reasoning", "text", "steps", "feedback", *TOKEN_COLUMNS)
)
"""The columns whose values may run to many kilobytes."""
SHAREABLE = ("reasoning", "text", "steps", "step_scores")
_ADDED_TEXT = {
    "output": _TEXT,
    "spans": pa.struct(dict.fromkeys(Spans._fields, _COUNT)),
    "steps": pa.list_(_TEXT),
    "step_scores": pa.list_(_REAL),
}
ADDED = pa.field("added", pa.struct(_ADDED_TEXT | PER_TOKEN))
SHARD_SCHEMA = SCHEMA.append(ADDED)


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
    columns += _ids(samples)
    for name, kind in _SAMPLE_COLUMNS.items():
        columns.append(pa.array(list(map(attrgetter(name), samples)), kind))
    columns += to_columns([sample.token_data for sample in samples]).values()
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def _ids(samples: Sequence[Sample]) -> list[pa.Array]:
    """Of the samples and of their parents. In a deep tree, each is its parent's and a little."""
    known: dict[Position, str] = {}
    ids, parents = [], []
    for sample in samples:
        position, above = sample.position, sample.parent
        parent = (known.get(above) or position_id(above)) if above else None
        is_child = parent and position[:-1] == above
        known[position] = f"{parent}.{position[-1]}" if is_child else position_id(position)
        ids.append(known[position])
        parents.append(parent)
    return [pa.array(ids, _TEXT), pa.array(parents, _TEXT)]


def to_shard(records: Sequence[Record]) -> pa.Table:
    """As `to_table`, but what samples share is there once."""
    shortened, added, tokens = [], [], []
    for problem, samples in records:
        separated = list(separate(samples))
        shortened.append(Record(problem, [sample for sample, _ in separated]))
        added += [part for _, part in separated]
        tokens += [
            TokenData(b"", sample.token_data.top, part.tokens)
            if part and part.tokens and sample.token_data
            else None
            for sample, (_, part) in zip(samples, separated, strict=True)
        ]
    return to_table(shortened).append_column(ADDED, _added_column(added, tokens))


def _added_column(added: list[Added | None], tokens: list[TokenData | None]) -> pa.Array:
    if not any(added):
        return pa.nulls(len(added), ADDED.type)
    texts = pa.array([part and part[:-1] for part in added], pa.struct(_ADDED_TEXT))
    fields = [*texts.flatten(), *map(to_columns(tokens).get, PER_TOKEN)]
    return pa.StructArray.from_arrays(fields, fields=list(ADDED.type), mask=texts.is_null())


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` with exactly the columns of `schema`. Those that it lacks are null."""
    present = set(table.column_names)
    columns = [
        table[column.name] if column.name in present else pa.nulls(len(table), column.type)
        for column in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def to_records(table: pa.Table) -> Iterator[Record]:
    """The reverse of `to_table` and `to_shard`. Columns that `table` lacks keep their defaults."""
    at_once = min(1024, 1 + len(table) * PART_BYTES // max(table.nbytes, 1))
    rows = (row for batch in table.to_batches(at_once) for row in _rows(batch))
    for problem_id, group in itertools.groupby(rows, key=lambda row: row["problem_id"]):
        first = next(group)
        problem = Problem(
            problem_id, first.get("problem", ""), first.get("gold"), first.get("input", "{}")
        )
        separated = ((_sample(row), row.get(ADDED.name)) for row in itertools.chain([first], group))
        yield Record(problem, list(join(separated)))


def _rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """With `token_data` for its columns, and with `added` as an `Added`."""
    names = batch.schema.names
    read = [name for name in names if name in TOKEN_COLUMNS]
    plain = [name for name in names if name not in (*read, ADDED.name)]
    rows: list[dict[str, Any]] = batch.select(plain).to_pylist()
    for row, data in zip(rows, from_columns(batch, read), strict=True):
        row["token_data"] = data
    if ADDED.name in names and batch[ADDED.name].null_count < len(batch):
        for row, added in zip(rows, _added(batch[ADDED.name], read), strict=True):
            row[ADDED.name] = added
    return rows


def _added(column: pa.StructArray, read: Sequence[str]) -> Iterator[Added | None]:
    """Of its per-token data, only that of the columns which are `read`."""
    texts = zip(*(column.field(name).to_pylist() for name in _ADDED_TEXT), strict=True)
    tokens = from_columns(column, [name for name in read if name in PER_TOKEN])
    is_shared = column.is_valid().to_pylist()
    shares_tokens = column.field("token_ids").is_valid().to_pylist()
    for index, (output, spans, *lists) in enumerate(texts):
        if not is_shared[index]:
            yield None
            continue
        steps, scores = (None if values is None else tuple(values) for values in lists)
        per_token = None
        if shares_tokens[index]:
            per_token = data.added if (data := tokens[index]) else PerToken()
        yield Added(output, spans and tuple(spans.values()), steps, scores, per_token)


def _sample(row: dict[str, Any]) -> Sample:
    # With our own names, which are interned: Python matches Arrow's to the fields letter by letter.
    values = {name: row[name] for name in _SAMPLE_COLUMNS if name in row}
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
    values["token_data"] = row["token_data"]
    parent = row.get("parent_id")
    return Sample(_position(row["sample_id"]), _position(parent) if parent else None, **values)


def _position(sample_id: str) -> Position:
    return tuple(map(int, sample_id.split(".")))
