"""The numbers that a report needs from a run, at some 70 bytes a row and with no text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from rollout.base.hashing import hash63
from rollout.core.pass_rate import STOPPED_ON
from rollout.errors import UsageError
from rollout.store.run import Run
from rollout.store.shards import read_shard, shard_numbers

Array = npt.NDArray[Any]

RIGHT, WRONG, UNKNOWN = 1, 0, -1
NO_GROUP = -1

_COLUMNS = (
    *("problem_id", "problem", "gold", "sample_id", "parent_id", "kind", "origin", "candidate"),
    *("selected", "answer_group", "verdict", "correct", "score", "step_labels", "length_tokens"),
    *("prompt_tokens", "cached_tokens", "generated_tokens", "verifier_tokens", "score_status"),
    *("verifier_cached_tokens", "notes", "reward", "finish_reason"),
)


@dataclass(frozen=True)
class _Arrays:
    def __getitem__(self, index: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True)
class Problems(_Arrays):
    id: Array
    key: Array
    """A hash of the text and the gold, so that runs are matched whatever ids their inputs had."""
    content: Array
    """The same, but equal for the copies of a problem."""
    graded: Array
    shard: Array
    size: Array
    """How many rows each has."""


@dataclass(frozen=True)
class Rows(_Arrays):
    """In order of problem and then of position. A count that is not known is NaN."""

    branch: Array
    """The first number of the position."""
    first_turn: Array
    """Whether that is its only number."""
    solution: Array
    """Drafts count, and so do samples that were pruned or drawn after a stop."""
    candidate: Array
    selected: Array
    supplied: Array
    stopped_on: Array
    whole_reply: Array
    group: Array
    score: Array
    reward: Array
    label: Array
    revised_from: Array
    """The label of the solution that this one revises."""
    steps_label: Array
    """`WRONG` if any step is labelled wrong, `RIGHT` if all are labelled right."""
    length: Array
    generated: Array
    prompt: Array
    """Computed, as `verifier` is. Cached tokens are left out."""
    cached: Array
    verifier: Array
    verifier_cached: Array


@dataclass(frozen=True)
class MeasuredRun:
    run: Run
    problems: Problems
    rows: Rows

    @property
    def owners(self) -> Array:
        """Each row's problem."""
        return np.repeat(np.arange(len(self.problems.size)), self.problems.size)

    def only(self, keys: Array) -> "MeasuredRun":
        """The problems with these keys, in that order."""
        order = np.argsort(self.problems.key)
        places = order[np.searchsorted(self.problems.key, keys, sorter=order)]
        sizes, starts = self.problems.size[places], starts_of(self.problems.size)[places]
        rows = np.arange(sizes.sum()) + np.repeat(starts - starts_of(sizes), sizes)
        return MeasuredRun(self.run, self.problems[places], self.rows[rows])


def starts_of(sizes: Array) -> Array:
    """Where each of several blocks starts, when they are laid end to end."""
    starts: Array = np.cumsum(sizes) - sizes
    return starts


def measure(run: Run) -> MeasuredRun:
    shards = list(_shards(run))
    if not shards:
        raise UsageError(f"{run.path}: no problem is finished yet, so there is nothing to report")
    problems = Problems.joined([problems for problems, _ in shards])
    rows = Rows.joined([rows for _, rows in shards])
    return MeasuredRun(run, replace(problems, key=_distinct(problems)), rows)


def _shards(run: Run) -> Iterator[tuple[Problems, Rows]]:
    for number in shard_numbers(run.folder):
        if (table := read_shard(run.folder, number, _COLUMNS)) is not None:
            table = table.combine_chunks()
            ends = pc.run_end_encode(table["problem_id"].chunk(0)).run_ends.to_numpy()
            sizes = np.diff(ends, prepend=0)
            yield _problems(table, sizes, number), _rows(table, sizes)


def _problems(table: pa.Table, sizes: Array, shard: int) -> Problems:
    starts = starts_of(sizes)
    ids, texts, golds = table.select(_COLUMNS[:3]).take(starts).to_pydict().values()
    keys = [hash63(f"{text}\0{gold or ''}") for text, gold in zip(texts, golds, strict=True)]
    graded = ~np.logical_or.reduceat(_equal(table["verdict"], "no_gold"), starts)
    hashes = np.array(keys)
    return Problems(np.array(ids, object), hashes, hashes, graded, np.full(len(ids), shard), sizes)


def _distinct(problems: Problems) -> Array:
    """Keys in which the copies of a problem are numbered, in order of id."""
    keys, seen = problems.key.copy(), Counter[int]()
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    for place in sorted(np.flatnonzero(counts[inverse] > 1), key=problems.id.__getitem__):
        key = int(keys[place])
        keys[place] = hash63(f"{key}#{seen[key]}") if seen[key] else key
        seen[key] += 1
    return keys


def _rows(table: pa.Table, sizes: Array) -> Rows:
    def counts(name: str, missing: float) -> Array:
        return _filled(pc.cast(table[name], pa.float64()), missing)

    positions = pc.split_pattern(table["sample_id"], ".")
    label = _filled(pc.cast(table["correct"], pa.int8()), UNKNOWN)
    cached, verifier = counts("cached_tokens", 0), counts("verifier_tokens", np.nan)
    return Rows(
        branch=_filled(pc.cast(pc.list_element(positions, 0), pa.int64()), 0),
        first_turn=_equal(pc.list_value_length(positions), 1),
        solution=_equal(table["kind"], "solution"),
        candidate=_filled(table["candidate"], False) & _equal(table["kind"], "solution"),
        selected=_filled(table["selected"], False),
        supplied=_equal(table["origin"], "supplied"),
        stopped_on=_noted(table["notes"].chunk(0), STOPPED_ON),
        whole_reply=_equal(table["finish_reason"], "stop")
        & ~_equal(table["verdict"], "no_reply")
        & ~_equal(table["verdict"], "special_token"),
        group=_filled(pc.cast(table["answer_group"], pa.int32()), NO_GROUP),
        score=_filled(table["score"], np.nan),
        reward=_filled(table["reward"], np.nan).astype(np.float32),
        label=label,
        revised_from=_revised_from(table, sizes, label),
        steps_label=_steps_label(table["step_labels"].chunk(0)),
        length=counts("length_tokens", np.nan),
        generated=counts("generated_tokens", np.nan),
        prompt=counts("prompt_tokens", np.nan) - cached,
        cached=cached.astype(np.float32),
        verifier=np.where(
            _equal(table["score_status"], "scored"), verifier, np.nan_to_num(verifier)
        ),
        verifier_cached=counts("verifier_cached_tokens", 0).astype(np.float32),
    )


def _revised_from(table: pa.Table, sizes: Array, label: Array) -> Array:
    solution = _equal(table["kind"], "solution")
    revised = solution & _equal(table["origin"], "revision")
    if not revised.any():
        return np.full(len(label), UNKNOWN, np.int8)
    owner = pa.array(np.repeat(np.arange(len(sizes)), sizes)).cast(pa.string())
    names, parents = (
        pc.binary_join_element_wise(owner, table[column].chunk(0), " ")
        for column in ("sample_id", "parent_id")
    )
    parent = _filled(pc.index_in(parents, names), -1)
    earlier = np.where(solution[parent], parent, parent[parent])  # A critique may stand between.
    return np.where(revised & (parent >= 0) & (earlier >= 0), label[earlier], np.int8(UNKNOWN))


def _steps_label(labels: pa.ListArray) -> Array:
    owners = pc.list_parent_indices(labels).to_numpy()
    steps = _filled(pc.cast(pc.list_flatten(labels), pa.int8()), UNKNOWN)
    whole = np.full(len(labels), UNKNOWN, np.int8)
    for label in (RIGHT, UNKNOWN, WRONG):
        whole[owners[steps == label]] = label
    return whole


def _noted(notes: pa.ListArray, note: str) -> Array:
    noted = np.zeros(len(notes), bool)
    noted[pc.list_parent_indices(notes).to_numpy()[_equal(pc.list_flatten(notes), note)]] = True
    return noted


def _equal(column: pa.ChunkedArray, value: str | int) -> Array:
    return _filled(pc.equal(column, value), False)


def _filled(column: pa.ChunkedArray, missing: float) -> Array:
    return np.array(pc.fill_null(column, missing))
