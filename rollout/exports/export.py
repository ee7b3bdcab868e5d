"""One pass over the runs: filter each problem, have the format make its rows, and write them."""

import contextlib
import logging
import posixpath
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from rollout.base.checks import one_of
from rollout.base.options import flag
from rollout.core.messages import Message
from rollout.core.pass_rate import pass_rate
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.core.selection import in_order
from rollout.errors import RunStopped, StorageError, UsageError
from rollout.exports.destination import Destination, SplitWriter
from rollout.exports.exclusion import EvaluationSets
from rollout.exports.filters import Ledger
from rollout.exports.formats import FORMATS
from rollout.exports.formats.format import ExportFormat, Pick, Row
from rollout.exports.hub import HubDestination
from rollout.exports.keep import Kept
from rollout.exports.merging import Part, merged
from rollout.exports.options import ExportOptions
from rollout.exports.overlap import held_out
from rollout.exports.summary import ExportSummary, Source, card
from rollout.store.run import Run
from rollout.store.schema import SCHEMA

log = logging.getLogger("rollout")

_VALIDATION = 0.05
_READ_IF_KEPT = {name for name in SCHEMA.names if name.endswith(("_ids", "logprobs"))}
"""Columns with a value for each token, which no format needs."""


class EmptyExport(UsageError):
    """The filters left nothing to train on."""


def export(runs: Run | Sequence[Run], options: ExportOptions) -> ExportSummary:
    runs = [runs] if isinstance(runs, Run) else runs
    if not runs:
        raise UsageError("name at least one run to export")
    paths = [run.path for run in runs]
    if repeated := [path for path in paths if paths.count(path) > 1]:
        raise UsageError(f"{repeated[0]} is named twice")
    try:
        with _destination(options) as to:
            if any(f"{to.folder.url}/".startswith(f"{path}/samples/") for path in paths):
                raise UsageError(
                    f"{flag('to')}: is among the run's own samples; name another place"
                )
            to.check_free(options.overwrite)
            return _Export(runs, options, to).write()
    except StorageError as error:
        raise RunStopped(f"the export was not written: {error}") from error


@contextlib.contextmanager
def _destination(options: ExportOptions) -> Iterator[Destination]:
    if options.to.startswith("hf://"):
        with tempfile.TemporaryDirectory(prefix="rollout-export-") as staging:
            yield HubDestination(options.to, options.encoding, options.public, staging)
    else:
        yield Destination(options.to, options.encoding)


class _Offer(NamedTuple):
    """A row that is written unless the cap drops it."""

    pick: Pick
    place: int
    """Among the offers of its run. Of equal rows, a cap takes some from each run."""
    part: Part
    of_problem: Row


class _Export:
    def __init__(self, runs: Sequence[Run], options: ExportOptions, to: Destination) -> None:
        self._runs, self._options, self._to = runs, options, to
        self._ledger = Ledger()
        self._formats = [_format(run, options, self._ledger) for run in runs]
        _check_alike(self._formats)
        self._sources = _sources(runs)
        self._evaluation = EvaluationSets(options)
        self._share = options.validation
        if self._share is None:
            self._share = 0 if to.is_file else _VALIDATION

        schema = pa.unify_schemas([format.schema() for format in self._formats])
        if len(runs) > 1:  # Ids are unique only within a run.
            schema = schema.append(pa.field("run", pa.string()))
        self._kept = Kept(options.keep, self._formats, schema.names)
        self._schema = pa.schema([*schema, *self._kept.fields()])

        first = self._formats[0]
        self._summary = ExportSummary(
            options.format,
            first.layout.description,
            len(self._evaluation),
            solutions_dropped=self._ledger.dropped,
            solutions_shortened=self._ledger.shortened,
            select=first.choice.select,
            chosen_by="; and ".join(dict.fromkeys(f.chosen_by() for f in self._formats)),
        )

    def write(self) -> ExportSummary:
        to, summary = self._to, self._summary
        unread = _READ_IF_KEPT - self._kept.stored
        columns = [name for name in SCHEMA.names if name not in unread]
        with to.writing(
            self._schema, lambda: card(self._sources, self._options, to, summary)
        ) as writer:
            for parts in merged(self._runs, columns):
                self._write_problem(parts, writer)
            summary.trainer_settings = self._formats[0].trainer_settings(self._formats)
            if not summary.rows["train"]:
                why = "\n  ".join(summary.lines())
                if summary.rows["validation"]:
                    why += f"\n  lower {flag('validation')}, which took every row"
                raise EmptyExport(f"the export would be empty, so nothing was written:\n  {why}")
        summary.files = {split: to.url(split) for split in sorted(summary.rows)}
        return summary

    def _write_problem(self, parts: Sequence[Part], writer: SplitWriter) -> None:
        offers = [offer for part in parts for offer in self._offers(part, writer)]
        if not offers:
            return
        is_held = held_out(parts[0].record.problem.text, self._share or 0, self._options.seed)
        split, summary = "validation" if is_held else "train", self._summary
        for pick, _, (number, record), of_problem in self._capped(offers):
            row = self._formats[number].placed(
                pick.row(), record.problem, split, summary.rows[split]
            )
            row |= of_problem | self._kept.of_samples(record.problem, pick.samples)
            if len(self._runs) > 1:
                row["run"] = self._sources[number].name
            writer.add(split, {name: row.get(name) for name in self._schema.names})
            summary.rows[split] += 1
            summary.thinking_cut += sum(sample.thinking_cut for sample in pick.samples)
        summary.problems[split] += 1

    def _offers(self, part: Part, writer: SplitWriter) -> list[_Offer]:
        format, summary, problem = self._formats[part.run], self._summary, part.record.problem
        solutions = _solutions(*part.record)
        summary.problems_read += 1
        summary.solutions_read += len(solutions)
        if excluded := self._evaluation.match(problem, solutions):
            summary.problems_dropped[excluded.reason] += 1
            # Whatever is published may be trained on, so it holds no evaluation problem's text.
            entry = excluded.entry(with_texts=not self._to.is_published)
            writer.exclude({"run": self._sources[part.run].name, "problem_id": problem.id} | entry)
            summary.excluded_list = self._to.address(self._to.excluded)
            return []
        if reason := (
            _unsuited(solutions, format, self._options)
            or format.choice.unsuited(solutions)
            or format.unsuited(problem, solutions)
        ):
            summary.problems_dropped[reason] += 1
            return []
        of_problem = self._kept.of_problem(problem, solutions)
        picks = enumerate(format.picks(problem, solutions))
        return [_Offer(pick, place, part, of_problem) for place, pick in picks]

    def _capped(self, offers: list[_Offer]) -> list[_Offer]:
        """The best, in their order. It goes last, so that no dropped row takes a place."""
        cap = self._formats[0].cap
        if not 0 < cap < len(offers):
            return offers
        ranked = sorted(
            range(len(offers)), key=lambda i: (offers[i].pick.rank, -offers[i].place), reverse=True
        )
        rows = "row" if cap == 1 else "rows"
        over = sum(len(offers[i].pick.samples) for i in ranked[cap:])
        self._ledger.dropped[f"beyond {cap} {rows} for a problem"] += over
        return [offers[i] for i in sorted(ranked[:cap])]


def _format(run: Run, options: ExportOptions, ledger: Ledger) -> ExportFormat:
    one_of(flag("format"), options.format, FORMATS)
    kind = FORMATS[options.format]
    for name in {name for other in FORMATS.values() for name in other.options} - set(kind.options):
        if getattr(options, name) is not None:
            raise UsageError(f"{flag(name)}: the {options.format} format has no use for this")
    if not run.has("problem_id"):
        raise EmptyExport(f"{run.path} has no finished problem yet")
    sized = options.min_tokens is not None or options.max_tokens is not None
    if sized and not run.has("length_tokens"):
        raise UsageError(f"{run.path} has no token counts, so it cannot be filtered by length")
    return kind(run, options, ledger)


def _check_alike(formats: Sequence[ExportFormat]) -> None:
    first, *others = formats
    for other in others:
        both = f"{first.run.path} and {other.run.path}"
        if first.choice.select != other.choice.select:
            raise UsageError(
                f'{both} would have their rows chosen differently, by "{first.choice.select}" and '
                f'"{other.choice.select}"; name one way with {flag("select")}, or export them apart'
            )
        if first.choice.select == "best" and first.choice.scorer != other.choice.scorer:
            raise UsageError(
                f"{both} were scored differently, so their scores cannot be compared; "
                "score them alike with `rollout score`, or export them apart"
            )
        if first.reading() != other.reading():
            cure = "export them apart"
            if "model" in first.options:
                cure = f"name the model that you will train with {flag('model')}, or {cure}"
            raise UsageError(
                f"{both} differ in their chat template, its options or their steps; {cure}"
            )


def _sources(runs: Sequence[Run]) -> list[Source]:
    names = [posixpath.basename(run.path) for run in runs]
    if len(set(names)) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    sources = [Source(name, run, run.status()) for name, run in zip(names, runs, strict=True)]
    for _, run, status in sources:
        if status.state != "complete":
            log.warning(
                "%s is not complete (%s); exporting its %d finished problems of %d",
                *(run.path, status.state, status.problems_done, status.problems_total),
            )
    return sources


def _solutions(problem: Problem, samples: Sequence[Sample]) -> list[Sample]:
    solutions = in_order(sample for sample in samples if sample.kind == "solution")
    for solution in solutions:  # An import may not say what its model was asked.
        solution.prompt = solution.prompt or (Message("user", problem.text),)
    return solutions


def _unsuited(
    solutions: Sequence[Sample], format: ExportFormat, options: ExportOptions
) -> str | None:
    least, most, rate = options.min_pass_rate, options.max_pass_rate, pass_rate(solutions)
    if not solutions:
        return "no solution"
    if least is None and most is None and not format.mixed_only:
        return None
    if rate is None:
        return "no pass rate, for want of a verdict"
    if least is None and most is None:
        # Not by the rate, which leaves out the sample that ended the drawing.
        alone = {pass_rate([solution]) for solution in solutions}
        if 1 not in alone:
            return "never solved"
        return None if 0 in alone else "always solved"
    if least is not None and rate < least:
        return f"pass rate below {least:g}"
    return f"pass rate above {most:g}" if most is not None and rate > most else None
