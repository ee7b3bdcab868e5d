"""A report as tables of text, for the terminal and for the page."""

from collections.abc import Iterator

from rollout.analysis import run_tables
from rollout.analysis.cells import accuracy, basis, count, flops, label, percent
from rollout.analysis.figures import Comparison, Match, Point, Report, RunSummary
from rollout.analysis.scaling import METHODS, ORACLES, STOPPING
from rollout.analysis.table import Table
from rollout.base.printable import printable

_INTERVALS = "Brackets hold 95% intervals. Costs are per problem."
_LEAST_CAP = 8
"""Below this, a stopping rule has too little to save to be worth a row."""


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
        fixed = [point for point in points if point.method not in STOPPING]
        yield run_tables.scaling(title, report, run, fixed)
    if stopped := [point for point in points if point.method in STOPPING and point.n >= _LEAST_CAP]:
        yield run_tables.stopping(title, report.curve(run.run, "majority"), stopped)
    if ratios := [point for point in report.ratios if point.run == run.run]:
        yield run_tables.splits(title, ratios)
    if checks := list(run_tables.checks(run)):
        yield Table(f"{title}checks", ["Measure", "Value", "Over"], checks)


def _methods_compared(report: Report) -> Table:
    def row(point: Point) -> list[str]:
        is_one = point.method in ORACLES and point.n == 1
        method = "one sample" if is_one else METHODS[point.method]
        return [method, f"{point.n:,}", count(point.tokens), accuracy(point)]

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
        return flops(point.flops) if by_flops else count(point.tokens)

    def row(comparison: Comparison) -> list[str]:
        point, baseline = comparison.point, comparison.baseline
        run = report.summary(point.run)
        name = printable(run.name) if all_simulated else label(run)
        at = f"{cost(baseline)} (n={baseline.n:,})" if baseline else "-"
        return [name, cost(point), accuracy(point), _gain(comparison), at]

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
        [label(run), count(s.problems), f"{s.samples:.1f}", f"{s.mean:.3f}", f"{s.best:.3f}"]
        for run in report.runs
        if (s := run.scores)
    ]
    header = ["Run", "Problems", "Scored samples", "Mean score", "Best score"]
    note = "Means over problems. No gold checks these scores, so they are only the judge's view."
    if any(run.problems_without_gold < run.problems_done for run in report.runs):
        note += " The runs share no graded problem; for a run's accuracy, report on it alone."
    if states := {run.state for run in report.runs} - {"complete"}:
        note += f" Not every run is complete: {', '.join(sorted(states))}."
    return Table("Scores", header, rows, note)


def _results(report: Report) -> Table:
    rows = [
        [name, METHODS[p.method], f"{p.n:,}", accuracy(p), count(p.tokens), flops(p.flops)]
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
    rows = [["", "problems", *map(count, bins.problems)]]
    rows += [["", "samples right", *map(percent, bins.pass_rates)]]
    rows += [
        [name, METHODS[point.method], *map(percent, point.by_difficulty)]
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
            return [*start, flops(match.budget), "over", "-", "-"]
        gain = f"{match.difference:+.1%} [{match.low:+.1%}, {match.high:+.1%}]"
        last = point == report.curve(match.run, match.method)[-1]
        return [
            *start,
            flops(match.budget),
            f"{point.n:,}{'*' * last}",
            percent(point.accuracy),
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
            "Problems done": count(run.problems_done),
            "Failed": count(run.problems_failed),
            "Unfinished": count(run.problems_unfinished),
            "Without a gold": count(run.problems_without_gold),
            "Not shared": count(run.problems_not_shared),
            "Solutions": count(run.solutions),
            "Cut off": percent(run.cut_off_rate),
            "Unanswered": percent(run.unanswered_rate),
            "Undecided": percent(run.undecided_rate),
            "Duplicates": percent(run.duplicate_rate),
            "Unscored": percent(run.unscored_rate),
            "Grader timeouts": count(run.grader_timeouts),
        }

    columns = [column(run) for run in report.runs]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    return Table("Whole runs", ["", *map(label, report.runs)], rows)
