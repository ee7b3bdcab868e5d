"""The tables of one run."""

import itertools
from collections.abc import Iterator

from rollout.analysis.cells import accuracy, basis, count, percent
from rollout.analysis.diagnostics import Share
from rollout.analysis.figures import Point, Report, RunSummary
from rollout.analysis.scaling import METHODS
from rollout.analysis.table import Table

_SUBSAMPLED = {
    "sample": "Smaller n are subsets of the independent samples.",
    "chain": "Smaller n are fewer whole chains, or the start of one.",
    "subtree": "Smaller n are fewer whole subtrees.",
    None: "The samples are not independent, so the run is one point at its whole cost.",
}


def scaling(title: str, report: Report, run: RunSummary, points: list[Point]) -> Table:
    methods = list(dict.fromkeys(point.method for point in points))
    rows = [
        [f"{n:,}", count(first.tokens), *(percent(p.accuracy) for p in (first, *others))]
        for n, (first, *others) in itertools.groupby(sorted(points, key=_n), _n)
    ]
    note = f"{basis(report, [run])}. {_SUBSAMPLED[run.subsampled_by]}"
    header = ["n", "Tokens", *(METHODS[method] for method in methods)]
    return Table(f"{title}accuracy by budget", header, rows, note, labels=0)


def stopping(title: str, votes: list[Point], points: list[Point]) -> Table:
    def row(point: Point) -> list[str]:
        vote = next(vote for vote in votes if vote.n == point.n)
        saving = f"{vote.tokens / point.tokens:.2f}x" if vote.tokens and point.tokens else "-"
        change = f"{100 * (point.accuracy - vote.accuracy):+z.2f}"
        figures = (f"{point.samples:,.1f}", count(point.tokens), saving, percent(point.accuracy))
        return [METHODS[point.method], f"{point.n:,}", *figures, change]

    header = ["Rule", "Cap", "Samples", "Tokens", "Fewer tokens", "Accuracy", "Points against vote"]
    note = "Replayed on shuffles of the stored samples, against the vote over the whole cap."
    return Table(f"{title}stopping early", header, list(map(row, sorted(points, key=_n))), note)


def splits(title: str, points: list[Point]) -> Table:
    rows = [
        [
            *map(count, (p.n, p.chains, p.n // (p.chains or 1), p.tokens)),
            accuracy(p),
            *map(percent, p.by_difficulty),
        ]
        for p in points
    ]
    bins = (f"Bin {n}" for n in range(1, len(points[0].by_difficulty) + 1))
    header = ["n", "Parallel", "Sequential", "Tokens", "Accuracy", *bins]
    note = f"By {METHODS[points[0].method]}. The bins are oracle bins, and bin 1 is easiest."
    return Table(f"{title}sequential against parallel", header, rows, note, labels=0)


def checks(run: RunSummary) -> Iterator[list[str]]:
    def share(name: str, value: Share, of: str) -> list[str]:
        return [name, percent(value.rate), f"{value.of:,} {of}"]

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
