"""What is asked for one problem, and what comes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from rollout.core.generation import Completion
from rollout.core.grading import Graded
from rollout.core.node import Added, Node, join, separate
from rollout.core.pieces import Piece
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.core.scoring import Scores

Result = Completion | Scores | Graded | Piece
"""What the journal holds for a request. A piece is of one that has yet to finish."""


Stage = Literal["generate", "score", "grade"]
"""Where a run starts. After `generate`, its samples come from an earlier run or from a file."""


@dataclass(frozen=True)
class Task:
    problem: Problem
    replay: Mapping[str, Result] = field(default_factory=dict)
    """Results that need no request, by key: from the journal, or from an earlier run."""
    reused: frozenset[str] = frozenset()
    """Those of the keys that an earlier run paid for."""
    stored: Sequence[Sample] | None = None
    """Samples made before, which stand in for the strategy."""
    ungraded: bool = False
    """The grader cannot read the gold, so the problem is solved as if it had none."""
    refused_before: bool = False
    """A refusal failed it at an earlier start. Another is stored, or it could never finish."""

    def __reduce__(self) -> tuple[Any, ...]:
        if self.stored is None:
            return Task, tuple(vars(self).values())
        return _task, (replace(self, stored=None), _pack(self.stored))


@dataclass(frozen=True)
class Failure:
    problem_id: str
    error: str
    """The exception's class."""
    message: str


@dataclass(frozen=True)
class Solved:
    problem_id: str
    samples: list[Sample]

    def __reduce__(self) -> tuple[Any, ...]:
        return _solved, (self.problem_id, _pack(self.samples))


_sample_fields = attrgetter(*(each.name for each in fields(Sample)))


class _Packed(NamedTuple):
    whole: list[tuple[Any, ...]]
    separated: list[tuple[Sample, tuple[Any, ...] | None]]


def _pack(samples: Sequence[Sample]) -> _Packed:
    """Samples travel as tuples, which are far quicker to pickle and to load, unless some share."""
    if Node in map(type, samples):
        return _Packed(
            [], [(sample, added and tuple(added)) for sample, added in separate(samples)]
        )
    return _Packed(list(map(_sample_fields, samples)), [])


def _unpack(packed: _Packed) -> list[Sample]:
    if packed.separated:
        return list(
            join((sample, Added(*added) if added else None) for sample, added in packed.separated)
        )
    return [Sample(*values) for values in packed.whole]


def _task(task: Task, stored: _Packed) -> Task:
    return replace(task, stored=_unpack(stored))


def _solved(problem_id: str, samples: _Packed) -> Solved:
    return Solved(problem_id, _unpack(samples))
