"""One pass over a run: filter each problem, have the format make its rows, and write them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from rollout.base.checks import one_of
from rollout.base.options import flag
from rollout.config.problems import NO_COLUMN, ProblemsConfig
from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.core.selection import in_order
from rollout.errors import RunStopped, StorageError, UsageError
from rollout.exports.destination import Destination
from rollout.exports.formats import FORMATS
from rollout.exports.formats.format import ExportFormat, pass_rate
from rollout.exports.options import ExportOptions
from rollout.exports.overlap import Exclusions, held_out
from rollout.exports.summary import ExportSummary, card
from rollout.store.run import Run
from rollout.store.run_as_input import input_problems

_VALIDATION = 0.05


class EmptyExport(UsageError):
    """The filters left nothing to train on."""


def export(run: Run, options: ExportOptions) -> ExportSummary:
    try:
        return _export(run, options)
    except StorageError as error:
        raise RunStopped(f"the export was not written: {error}") from error


def _export(run: Run, options: ExportOptions) -> ExportSummary:
    to = Destination(options.to, options.encoding)
    if f"{to.folder.url}/".startswith(f"{run.path}/samples/"):
        raise UsageError(f"{flag('to')}: is among the run's own samples; name another place")
    to.check_free(options.overwrite)
    format, status = _format(run, options), run.status()
    if status.state != "complete":
        logging.getLogger("rollout").warning(
            "%s is not complete (%s); exporting its %d finished problems of %d",
            *(run.path, status.state, status.problems_done, status.problems_total),
        )
    exclusions = Exclusions(_evaluation_problems(options), options.ngram)
    share = options.validation
    if share is None:
        share = 0 if to.is_file else _VALIDATION
    summary = ExportSummary(options.format, format.layout.description, len(exclusions))
    summary.solutions_dropped = format.filters.dropped
    summary.solutions_shortened = format.filters.shortened

    with to.writing(format.schema(), lambda: card(run, status, options, to, summary)) as writer:
        for problem, samples in run.records():
            solutions = _solutions(problem, samples)
            summary.problems_read += 1
            summary.solutions_read += len(solutions)
            if reason := (
                exclusions.match(problem.text)
                or _unsuited(solutions, format, options)
                or format.unsuited(problem, solutions)
            ):
                summary.problems_dropped[reason] += 1
                continue
            split = "validation" if held_out(problem.text, share, options.seed) else "train"
            if rows := list(format.rows(problem, solutions)):
                for index, row in enumerate(rows, summary.rows[split]):
                    writer.add(split, format.placed(row, problem, split, index))
                summary.rows[split] += len(rows)
                summary.problems[split] += 1
        summary.trainer_settings = format.trainer_settings()
        if not summary.rows["train"]:
            why = "\n  ".join(summary.lines())
            if summary.rows["validation"]:
                why += f"\n  lower {flag('validation')}, which took every row"
            raise EmptyExport(f"the export would be empty, so nothing was written:\n  {why}")
    summary.files = {split: to.url(split) for split in sorted(summary.rows)}
    return summary


def _format(run: Run, options: ExportOptions) -> ExportFormat:
    one_of(flag("format"), options.format, FORMATS)
    kind = FORMATS[options.format]
    for name in {name for other in FORMATS.values() for name in other.options} - set(kind.options):
        if getattr(options, name) is not None:
            raise UsageError(f"{flag(name)}: the {options.format} format has no use for this")
    if not run.has("problem_id"):
        raise EmptyExport(f"{run.path} has no finished problem yet")
    if not _has_verdicts(run) and not run.has("step_labels"):
        raise UsageError(f"{run.path} has no verdicts, since its problems have no gold answers")
    sized = options.min_tokens is not None or options.max_tokens is not None
    if sized and not run.has("length_tokens"):
        raise UsageError(f"{run.path} has no token counts, so it cannot be filtered by length")
    return kind(run, options)


def _has_verdicts(run: Run) -> bool:
    """Also such as are no labels, which the filters then count by their cause."""
    shards = run.tables(["verdict"])
    return any(set(table["verdict"].unique().to_pylist()) - {None, "no_gold"} for table in shards)


class _ExcludedProblems(ProblemsConfig):
    def setting(self, key: str) -> str:
        return flag("exclude_column") if key == "problem_column" else super().setting(key)


def _evaluation_problems(options: ExportOptions) -> list[str]:
    """Only the question counts, so nothing else in a file can be a reason to refuse it."""
    config = _ExcludedProblems(
        problem_column=options.exclude_column, gold_column=NO_COLUMN, id_column=NO_COLUMN
    )
    if builtin := [path for path in options.exclude if path.startswith("builtin:")]:
        raise UsageError(
            f"{flag('exclude')}: {builtin[0]} has no end; name a file or a run made from it"
        )
    try:
        return [
            problem.text
            for path in options.exclude
            for problem in input_problems(replace(config, path=path), seed=None)
        ]
    except UsageError as error:
        raise UsageError(f"{flag('exclude')}: {error}") from error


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
        return {0.0: "never solved", 1.0: "always solved"}.get(rate)
    if least is not None and rate < least:
        return f"pass rate below {least:g}"
    return f"pass rate above {most:g}" if most is not None and rate > most else None
