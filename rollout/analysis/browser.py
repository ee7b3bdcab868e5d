"""A sample of a run's problems, cut down to what a page can show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollout.analysis.rows import Array, MeasuredRun
from rollout.core.sample import Position, Sample
from rollout.store.schema import Record, to_records
from rollout.store.shards import read_shard

MAX_ROWS = 128
_MAX_STEPS = 60
_PROBLEM_CHARACTERS = 100_000
"""Shared among a problem's rows."""
_COLUMNS = (
    *("problem_id", "problem", "gold", "sample_id", "parent_id", "kind", "origin", "reasoning"),
    *("text", "steps", "finish_reason", "notes", "answer", "verdict", "correct", "score"),
    *("step_scores", "rank_score", "pruned", "candidate", "selected", "step_labels"),
    *("step_values", "length_tokens", "reward"),
)


class ShownStep(NamedTuple):
    text: str
    figures: str = ""
    shade: int | None = None
    """From 0 for a wrong step to 4 for a right one: by its label, or else by its score."""


@dataclass(frozen=True)
class ShownSample:
    sample: Sample
    depth: int
    line: int
    """Its place across the drawing of the tree, in leaves."""
    parent: "ShownSample | None"
    answer: str
    preview: str
    reasoning: str
    steps: list[ShownStep]
    """Only those that its parent lacks, unless it is the selected solution."""

    @property
    def score(self) -> float | None:
        return _score(self.sample)

    @property
    def shade(self) -> int | None:
        correct = self.sample.correct
        return _shade(self.score if correct is None else correct)


@dataclass(frozen=True)
class Shown:
    id: str
    text: str
    gold: str
    result: str
    selected: Sample | None
    rows: int
    nodes: list[ShownSample]
    """At most `MAX_ROWS`, in order of position."""

    @property
    def depth(self) -> int:
        return max(node.depth for node in self.nodes)

    @property
    def lines(self) -> int:
        return max(node.line for node in self.nodes) + 1


def browse(measured: MeasuredRun, keys: Array) -> list[Shown]:
    """The problems with these keys, in that order."""
    problems, found = measured.only(keys).problems, {}
    for number in np.unique(problems.shard).tolist():
        table = read_shard(measured.run.folder, number, _COLUMNS)
        assert table is not None
        wanted = pa.array(problems.id[problems.shard == number].tolist())
        for record in to_records(table.filter(pc.is_in(table["problem_id"], wanted))):
            found[record.problem.id] = _shown(record)
    return [found[problem_id] for problem_id in problems.id]


def _shown(record: Record) -> Shown:
    problem, samples = record
    candidates = [sample for sample in samples if sample.candidate]
    return Shown(
        id=_clip(problem.id, 200),
        text=_clip(problem.text, 6000),
        gold=_clip(problem.gold or "", 300),
        result=_result(candidates),
        selected=next((sample for sample in samples if sample.selected), None),
        rows=len(samples),
        nodes=list(_nodes(_kept(samples))),
    )


def _result(candidates: Sequence[Sample]) -> str:
    if any(sample.correct is not None for sample in candidates):
        return f"{sum(bool(sample.correct) for sample in candidates)} of {len(candidates)} right"
    scores = [score for sample in candidates if (score := _score(sample)) is not None]
    if scores:
        return f"{len(scores)} scored, from {min(scores):.2f} to {max(scores):.2f}"
    return f"{len(candidates)} not judged"


def _score(sample: Sample) -> float | None:
    scores = (sample.score, sample.rank_score, sample.reward)
    return next((score for score in scores if score is not None), None)


def _kept(samples: Sequence[Sample]) -> list[Sample]:
    """The way to the selected solution, and then the rows that are nearest to the root."""
    by_position, way = {sample.position: sample for sample in samples}, set[Sample]()
    sample = next((sample for sample in samples if sample.selected), None)
    while sample and sample not in way:
        way.add(sample)
        sample = by_position.get(sample.parent or ())
    ranked = sorted(
        samples,
        key=lambda s: (not s.selected, s not in way, s.kind == "auxiliary", len(s.position)),
    )
    return sorted(ranked[:MAX_ROWS], key=lambda sample: sample.position)


def _nodes(samples: Sequence[Sample]) -> Iterator[ShownSample]:
    """Depth first. A node stands level with its first child."""
    known = {sample.position for sample in samples}
    children: dict[Position | None, list[Sample]] = {}
    for sample in samples:
        children.setdefault(sample.parent if sample.parent in known else None, []).append(sample)
    room, line = min(_PROBLEM_CHARACTERS // len(samples), 20_000), 0
    stack: list[tuple[Sample, ShownSample | None]] = [(s, None) for s in reversed(children[None])]
    while stack:
        sample, parent = stack.pop()
        whole = sample.selected or not parent or parent.sample.finished
        inherited = parent.sample.steps if parent and not whole else ()
        first = len(inherited) if sample.steps[: len(inherited)] == inherited else 0
        steps = _steps(sample, first, room)
        yield (
            node := ShownSample(
                sample,
                parent.depth + 1 if parent else 0,
                line,
                parent,
                answer=_clip(sample.answer or "", 120),
                preview=steps[0].text[:160] if steps else "",
                reasoning=_clip(sample.reasoning or "", room // 2) if not inherited else "",
                steps=steps,
            )
        )
        below = children.get(sample.position, [])
        stack += [(child, node) for child in reversed(below)]
        if not below:
            line += 1


def _steps(sample: Sample, first: int, room: int) -> list[ShownStep]:
    if not sample.steps:
        return [ShownStep(_clip(sample.text, room))] if sample.text else []
    places = list(range(first, len(sample.steps)))
    if (skipped := len(places) - _MAX_STEPS) > 0:
        del places[_MAX_STEPS // 2 : -_MAX_STEPS // 2]
    fits = sum(len(sample.steps[place]) for place in places) <= room
    steps = [_step(sample, place, room if fits else room // len(places)) for place in places]
    if skipped > 0:
        steps.insert(_MAX_STEPS // 2, ShownStep(f"[{skipped:,} steps left out]"))
    return steps


def _step(sample: Sample, place: int, room: int) -> ShownStep:
    score = sample.step_scores[place] if sample.step_scores else None
    label = sample.step_labels[place] if sample.step_labels else None
    value = sample.step_values[place] if sample.step_values else None
    figures = []
    if label is not None:
        figures.append("good" if label else "bad")
    figures += [f"{n} {x:.2f}" for n, x in (("value", value), ("score", score)) if x is not None]
    shade = _shade(score if label is None else label)
    return ShownStep(_clip(sample.steps[place], max(room, 120)), ", ".join(figures), shade)


def _shade(value: float | None) -> int | None:
    return None if value is None else min(max(int(value * 5), 0), 4)


def _clip(text: str, room: int) -> str:
    if len(text) <= room + 40:
        return text
    return (
        f"{text[: room // 2]} [{len(text) - room:,} characters left out] {text[room // 2 - room :]}"
    )
