"""A report as tables of text, for the terminal and for the page."""

import itertools
from collections.abc import Iterator, Sequence

from rollout.analysis.diagnostics import Share
from rollout.analysis.report import Comparison, Match, Point, Report, RunSummary
from rollout.analysis.scaling import METHODS, ORACLES, STOPPING
from rollout.analysis.table import Table
from rollout.base.printable import printable

_INTERVALS = "Brackets hold 95% intervals. Costs are per problem."
_LEAST_CAP = 8
"""Below this, a stopping rule has too little to save to be worth a row."""
_SUBSAMPLED = {
    "sample": "Smaller n are subsets of the independent samples.",
    "chain": "Smaller n are fewer whole chains, or the start of one.",
    "subtree": "Smaller n are fewer whole subtrees.",
    None: "The samples are not independent, so the run is one point at its whole cost.",
}


def headline(report: Report) -> Iterator[Table]:
    """What a reader should see first."""
    if report.comparisons:
        yield _methods_compared(report) if len(report.runs) == 1 else _runs_compared(report)
    elif any(run.scores for run in report.runs):
        yield _scores(report)
    else:
        yield _health(report)
    if report.matched:
        yield _matched(report)


def overview(report: Report) -> Iterator[Table]:
    """The other tables that set the runs side by side."""
    if report.difficulty:
        yield _results(report)
        yield _by_difficulty(report)
    if report.comparisons or any(run.scores for run in report.runs):
        yield _health(report)


def of_run(report: Report, run: RunSummary) -> Iterator[Table]:
    title = f"{label(run)}: "
    points = [point for point in report.curves if point.run == run.run]
    if run.subsampled_by and points:
        yield _scaling(title, report, run, [p for p in points if p.method not in STOPPING])
    if stopped := [point for point in points if point.method in STOPPING and point.n >= _LEAST_CAP]:
        yield _stopping(title, report.curve(run.run, "majority"), stopped)
    if ratios := [point for point in report.ratios if point.run == run.run]:
        yield _ratios(title, ratios)
    if checks := list(_checks(run)):
        yield Table(f"{title}checks", ["Measure", "Value", "Over"], checks)


def label(run: RunSummary) -> str:
    return printable(run.name) + (" (simulated)" if run.simulated else "")


def basis(report: Report, runs: Sequence[RunSummary]) -> str:
    """What an accuracy is over, and what it leaves out."""
    parts = [f"{report.problems:,} problems", f"{sum(r.problems_failed for r in runs):,} failed"]
    if unfinished := sum(run.problems_unfinished for run in runs):
        parts.append(f"{unfinished:,} unfinished")
    if others := sum(run.problems_done - report.problems for run in runs):
        parts.append(f"{others:,} more not shared or without a gold")
    if incomplete := sum(run.state == "incomplete" for run in runs):
        parts.append(f"{incomplete:,} of the runs incomplete (see `rollout status`)")
    if rates := [run.unscored_rate for run in runs if run.unscored_rate is not None]:
        unscored = f"{max(rates):.1%} of samples unscored"
        parts.append(f"up to {unscored}" if len(set(rates)) > 1 else unscored)
    return ", ".join(parts)


def _methods_compared(report: Report) -> Table:
    def row(point: Point) -> list[str]:
        is_one = point.method in ORACLES and point.n == 1
        method = "one sample" if is_one else METHODS[point.method]
        return [method, f"{point.n:,}", _count(point.tokens), _accuracy(point)]

    name, comparisons = label(report.runs[0]), report.comparisons
    header = ["Method", "n", "Tokens", "Accuracy"]
    note = f"{basis(report, report.runs)}. {_INTERVALS}"
    if any(c.point.method in ORACLES and c.point.n > 1 for c in comparisons):
        note += " An oracle counts a problem if any sample is right, which takes the gold."
    if not any(comparison.baseline for comparison in comparisons):
        return Table(f"Accuracy of {name}", header, [row(c.point) for c in comparisons], note)
    rows = [[*row(comparison.point), _gain(comparison)] for comparison in comparisons]
    return Table(f"What more samples bought in {name}", [*header, "Gain, points"], rows, note)


def _runs_compared(report: Report) -> Table:
    by_flops = report.compared_by == "flops"
    all_simulated = all(run.simulated for run in report.runs)  # The title then says so for all.

    def cost(point: Point) -> str:
        return _flops(point.flops) if by_flops else _count(point.tokens)

    def row(comparison: Comparison) -> list[str]:
        point, baseline = comparison.point, comparison.baseline
        run = report.summary(point.run)
        name = printable(run.name) if all_simulated else label(run)
        at = f"{cost(baseline)} (n={baseline.n:,})" if baseline else "-"
        return [name, cost(point), _accuracy(point), _gain(comparison), at]

    first = report.comparisons[0].point
    unit = "FLOPs" if by_flops else "Tokens"
    header = ["Run", unit, "Accuracy", "Difference, points", "Baseline's cost"]
    note = (
        f"{basis(report, report.runs)}. {_INTERVALS} Each run selects in its own way. A difference "
        f"is paired, against the first run's {METHODS[first.method]} at its budget that is nearest "
        f"in {'FLOPs' if by_flops else report.compared_by}."
    )
    title = f"Each run beside {label(report.summary(first.run))}"
    return Table(title, header, list(map(row, report.comparisons)), note)


def _gain(comparison: Comparison) -> str:
    if comparison.difference is None or comparison.low is None or comparison.high is None:
        return "-"
    interval = f"[{100 * comparison.low:+z.1f}, {100 * comparison.high:+z.1f}]"
    return f"{100 * comparison.difference:+z.1f} {interval}"


def _scores(report: Report) -> Table:
    rows = [
        [label(run), _count(s.problems), f"{s.samples:.1f}", f"{s.mean:.3f}", f"{s.best:.3f}"]
        for run in report.runs
        if (s := run.scores)
    ]
    header = ["Run", "Problems", "Scored samples", "Mean score", "Best score"]
    note = "Means over problems. No gold checks these scores, so they are only the judge's view."
    if states := {run.state for run in report.runs} - {"complete"}:
        note += f" Not every run is complete: {', '.join(sorted(states))}."
    return Table("Scores", header, rows, note)


def _results(report: Report) -> Table:
    rows = [
        [name, METHODS[p.method], f"{p.n:,}", _accuracy(p), _count(p.tokens), _flops(p.flops)]
        for name, p in _largest(report)
        if p.method not in STOPPING or p.n >= _LEAST_CAP
    ]
    note = f"{basis(report, report.runs)}. {_INTERVALS}"
    if any(point.flops is None and point.tokens for point in report.curves):
        note += " FLOPs need token counts and model sizes; --parameters gives the sizes."
    header = ["Run", "Method", "n", "Accuracy", "Tokens", "FLOPs"]
    return Table("Accuracy at the full budget", header, rows, note, labels=2)


def _by_difficulty(report: Report) -> Table:
    assert report.difficulty
    bins = report.difficulty
    rows = [["", "problems", *map(_count, bins.problems)]]
    rows += [["", "samples right", *map(_percent, bins.pass_rates)]]
    rows += [
        [name, METHODS[point.method], *map(_percent, point.by_difficulty)]
        for name, point in _largest(report)
        if point.method not in STOPPING
    ]
    header = ["Run", "Method", *(f"Bin {n}" for n in range(1, len(bins.problems) + 1))]
    note = (
        f"Bin 1 is easiest. The bins rank problems by how many samples of "
        f"{label(report.summary(bins.run))} are right, which takes the gold."
    )
    return Table("Accuracy by difficulty (oracle bins)", header, rows, note, labels=2)


def _largest(report: Report) -> Iterator[tuple[str, Point]]:
    """Each curve's last point. A run is named beside its first."""
    for run in report.runs:
        for place, method in enumerate(report.methods(run.run)):
            yield "" if place else label(run), report.curve(run.run, method)[-1]


def _matched(report: Report) -> Table:
    def row(match: Match) -> list[str]:
        ratio = f"{match.inference_ratio:g}" if match.inference_ratio else "none"
        start = [label(report.summary(match.run)), METHODS[match.method], ratio]
        if not (point := match.point):
            return [*start, _flops(match.budget), "over", "-", "-"]
        gain = f"{match.difference:+.1%} [{match.low:+.1%}, {match.high:+.1%}]"
        last = point == report.curve(match.run, match.method)[-1]
        return [
            *start,
            _flops(match.budget),
            f"{point.n:,}{'*' * last}",
            _percent(point.accuracy),
            gain,
        ]

    first = report.matched[0]
    note = (
        f"{label(report.summary(first.larger))} gets {first.larger_accuracy:.1%}. R is inference "
        "tokens over pretraining tokens; with none, only inference is matched. n is the largest "
        "within the budget, verifier included, and * marks a run that has no more samples."
    )
    header = ["Run", "Method", "R", "FLOPs budget", "n", "Accuracy", "Against the larger"]
    rows = [
        row(m) for m in report.matched if m.method in ("majority", report.summary(m.run).method)
    ]
    return Table("At the FLOPs of a larger model", header, rows, note, labels=2)


def _health(report: Report) -> Table:
    def column(run: RunSummary) -> dict[str, str]:
        return {
            "Strategy": printable(run.strategy),
            "State": run.state,
            "Problems done": _count(run.problems_done),
            "Failed": _count(run.problems_failed),
            "Unfinished": _count(run.problems_unfinished),
            "Without a gold": _count(run.problems_without_gold),
            "Not shared": _count(run.problems_not_shared),
            "Solutions": _count(run.solutions),
            "Cut off": _percent(run.cut_off_rate),
            "Unanswered": _percent(run.unanswered_rate),
            "Undecided": _percent(run.undecided_rate),
            "Duplicates": _percent(run.duplicate_rate),
            "Unscored": _percent(run.unscored_rate),
            "Grader timeouts": _count(run.grader_timeouts),
        }

    columns = [column(run) for run in report.runs]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    return Table("Whole runs", ["", *map(label, report.runs)], rows)


def _scaling(title: str, report: Report, run: RunSummary, points: list[Point]) -> Table:
    methods = list(dict.fromkeys(point.method for point in points))
    rows = [
        [f"{n:,}", _count(first.tokens), *(_percent(p.accuracy) for p in (first, *others))]
        for n, (first, *others) in itertools.groupby(sorted(points, key=_n), _n)
    ]
    note = f"{basis(report, [run])}. {_SUBSAMPLED[run.subsampled_by]}"
    header = ["n", "Tokens", *(METHODS[method] for method in methods)]
    return Table(f"{title}accuracy by budget", header, rows, note, labels=0)


def _stopping(title: str, votes: list[Point], points: list[Point]) -> Table:
    def row(point: Point) -> list[str]:
        vote = next(vote for vote in votes if vote.n == point.n)
        saving = f"{vote.tokens / point.tokens:.2f}x" if vote.tokens and point.tokens else "-"
        change = f"{100 * (point.accuracy - vote.accuracy):+z.2f}"
        figures = (f"{point.samples:,.1f}", _count(point.tokens), saving, _percent(point.accuracy))
        return [METHODS[point.method], f"{point.n:,}", *figures, change]

    header = ["Rule", "Cap", "Samples", "Tokens", "Fewer tokens", "Accuracy", "Points against vote"]
    note = "Replayed on shuffles of the stored samples, against the vote over the whole cap."
    return Table(f"{title}stopping early", header, list(map(row, sorted(points, key=_n))), note)


def _ratios(title: str, points: list[Point]) -> Table:
    rows = [
        [
            *map(_count, (p.n, p.chains, p.n // (p.chains or 1), p.tokens)),
            _accuracy(p),
            *map(_percent, p.by_difficulty),
        ]
        for p in points
    ]
    bins = (f"Bin {n}" for n in range(1, len(points[0].by_difficulty) + 1))
    header = ["n", "Parallel", "Sequential", "Tokens", "Accuracy", *bins]
    note = f"By {METHODS[points[0].method]}. The bins are oracle bins, and bin 1 is easiest."
    return Table(f"{title}sequential against parallel", header, rows, note, labels=0)


def _checks(run: RunSummary) -> Iterator[list[str]]:
    def share(name: str, value: Share, of: str) -> list[str]:
        return [name, _percent(value.rate), f"{value.of:,} {of}"]

    if quality := run.verifier:
        for name, value in (
            ("Verifier AUC", quality.auc),
            ("Verifier AUC within a problem", quality.within_problem_auc),
            ("Verifier calibration error", quality.calibration_error),
        ):
            yield [name, "-" if value is None else f"{value:.3f}", f"{quality.samples:,} samples"]
    if run.revisions:
        yield share("Right revised to wrong", run.revisions.right_to_wrong, "right attempts")
        yield share("Wrong revised to right", run.revisions.wrong_to_right, "wrong attempts")
    if run.trace_error:
        yield share("Right, through a wrong step", run.trace_error, "right and labelled")


def _n(point: Point) -> int:
    return point.n


def _accuracy(point: Point) -> str:
    return f"{point.accuracy:.1%} [{100 * point.low:.1f}, {100 * point.high:.1f}]"


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def _count(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def _flops(value: float | None) -> str:
    return "-" if value is None else f"{value:.2e}".replace("e+", "e")
