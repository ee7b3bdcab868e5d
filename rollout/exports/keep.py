"""The further columns that rows carry: the user's own, and the run's."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rollout.base.options import flag
from rollout.core.pass_rate import pass_rate
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.errors import UsageError, suggest
from rollout.exports.choice import agreement
from rollout.exports.formats.format import ExportFormat, Row
from rollout.problems import row as input_row
from rollout.store.run import Run
from rollout.store.schema import SCHEMA, Record, to_table

_OF_PROBLEM: dict[str, tuple[pa.DataType, Callable[[Problem, Sequence[Sample]], Any]]] = {
    "problem": (pa.string(), lambda problem, _: problem.text),
    "gold": (pa.string(), lambda problem, _: problem.gold),
    "input": (pa.string(), lambda problem, _: problem.row),
    "pass_rate": (pa.float64(), lambda _, solutions: pass_rate(solutions)),
    "agreement": (pa.float64(), lambda _, solutions: agreement(solutions)),
}
_MADE_FROM = {"pass_rate": "correct", "agreement": "answer_group"}
_OF_SAMPLE = [n for n in SCHEMA.names if n not in (*_OF_PROBLEM, "problem_id", "problem_hash")]
_READ_BY_TRAINERS = (
    *("prompt", "completion", "completions", "chosen", "rejected", "messages", "conversations"),
    *("text", "label", "labels", "weight", "margin", "steps", "values", "advantages", "tools"),
    *("input_ids", "image", "images", "template", "step_rule", "chat_template_kwargs"),
)
"""A column of such a name would change what TRL or `rollout train` learns."""
_NO_ONE_TYPE = (pa.ArrowException, OverflowError)


@dataclass(frozen=True)
class _Column:
    name: str
    source: str
    type: pa.DataType
    is_users: bool = False
    as_json: bool = False
    """Its cells have no type in common, so each that is not text is written as JSON."""


class Kept:
    def __init__(self, names: Sequence[str], formats: Sequence[ExportFormat], taken: Sequence[str]):
        """`input.NAME` and `rollout.NAME` say whose column is meant, and are written with a `_`."""
        self._runs, self._format = [format.run for format in formats], formats[0]
        self._columns = [self._find(name) for name in dict.fromkeys(names)]
        used = {input_row.fold(name) for name in (*taken, *_READ_BY_TRAINERS)}
        for column in self._columns:
            for name in self._names(column):
                if input_row.fold(name) in used:
                    owner = "input" if column.is_users else "rollout"
                    raise UsageError(
                        f'{flag("keep")}: the format or its trainers have a use for "{name}"; '
                        f'"{owner}.{column.source}" keeps it as "{owner}_{column.source}"'
                    )
                used.add(input_row.fold(name))

    def fields(self) -> list[pa.Field]:
        return [pa.field(name, c.type) for c in self._columns for name in self._names(c)]

    @property
    def stored(self) -> set[str]:
        """The run's columns that it reads."""
        return {column.source for column in self._columns if not column.is_users}

    def of_problem(self, problem: Problem, solutions: Sequence[Sample]) -> Row:
        row = {}
        for column in self._columns:
            if column.is_users:
                value = _input(problem).get(column.source)
                if column.as_json and not isinstance(value, str | None):
                    value = json.dumps(value, ensure_ascii=False)
                row[column.name] = value
            elif column.source in _OF_PROBLEM:
                row[column.name] = _OF_PROBLEM[column.source][1](problem, solutions)
        return row

    def of_samples(self, problem: Problem, samples: Sequence[Sample]) -> Row:
        columns = list(filter(_is_of_sample, self._columns))
        if not columns:
            return {}
        stored = to_table([Record(problem, list(samples))])
        return {
            name: _without_nan(value)
            for column in columns
            for name, value in zip(
                self._names(column), stored[column.source].to_pylist(), strict=True
            )
        }

    def _names(self, column: _Column) -> list[str]:
        if _is_of_sample(column):
            return [prefix + column.name for prefix in self._format.sample_prefixes]
        return [column.name]

    def _find(self, asked: str) -> _Column:
        owner, _, source = asked.partition(".")
        name = f"{owner}_{source}"
        if owner not in ("input", "rollout") or not source:
            owner, source, name = "", asked, asked
        users = None if owner == "rollout" else _users_column(self._runs, name, source)
        ours = None if owner == "input" else self._our_column(name, source)
        if users and ours:
            raise UsageError(
                f'{flag("keep")}: both the input and the run have "{source}"; '
                f'name "input.{source}" or "rollout.{source}"'
            )
        if column := users or ours:
            if _is_of_sample(column) and not self._format.can_keep(source):
                raise UsageError(
                    f'{flag("keep")}: a sample\'s "{source}" does not describe a row of the '
                    f"{self._format.asked.format} format"
                )
            return column
        if owner != "input" and source in (*_OF_PROBLEM, *_OF_SAMPLE):
            raise UsageError(f'{flag("keep")}: no row of the run has a value in "{source}"')
        first = _input(next(self._runs[0].records(["input"])).problem)
        known = [*first.values, *_OF_PROBLEM, *_OF_SAMPLE]
        raise UsageError(f'{flag("keep")}: unknown column "{asked}"; {suggest(source, known)}')

    def _our_column(self, name: str, source: str) -> _Column | None:
        if source not in (*_OF_PROBLEM, *_OF_SAMPLE):
            return None
        if not any(run.has(_MADE_FROM.get(source, source)) for run in self._runs):
            return None
        type = _OF_PROBLEM[source][0] if source in _OF_PROBLEM else SCHEMA.field(source).type
        return _Column(name, source, type)


def _is_of_sample(column: _Column) -> bool:
    return not column.is_users and column.source not in _OF_PROBLEM


def _without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _input(problem: Problem) -> input_row.Row:
    return input_row.Row(json.loads(problem.row), f'problem "{problem.id}"')


def _users_column(runs: Collection[Run], name: str, source: str) -> _Column | None:
    """With a type that every cell fits. None if no row has a value."""

    def batches() -> Iterator[list[Any]]:
        for run in runs:
            for table in run.tables(["input"]):
                rows = map(json.loads, table["input"].unique().to_pylist())
                yield [input_row.Row(row, run.path).get(source) for row in rows]

    schema = pa.schema({name: pa.null()})
    try:
        for cells in batches():
            found = pa.schema({name: pa.array(cells).type})
            schema = pa.unify_schemas([schema, found], promote_options="permissive")
        if schema[0].type == pa.null():
            return None
        pq.write_table(schema.empty_table(), pa.BufferOutputStream())  # It has no empty objects.
        for cells in batches():  # A long whole number does not fit among fractions.
            pa.array(cells, schema[0].type)
            if schema[0].type != pa.bool_() and any(isinstance(cell, bool) for cell in cells):
                raise pa.ArrowTypeError("true would become 1")
    except _NO_ONE_TYPE:
        return _Column(name, source, pa.string(), is_users=True, as_json=True)
    return _Column(name, source, schema[0].type, is_users=True)
