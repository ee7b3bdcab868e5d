"""How a report writes its names and numbers."""

from collections.abc import Sequence

from rollout.analysis.figures import Point, Report, RunSummary
from rollout.base.printable import printable


def label(run: RunSummary) -> str:
    return printable(run.name) + (" (simulated)" if run.simulated else "")


def basis(report: Report, runs: Sequence[RunSummary]) -> str:
    """What an accuracy is over, and what it leaves out."""
    parts = [f"{report.problems:,} problems", f"{sum(r.problems_failed for r in runs):,} failed"]
    if unfinished := sum(run.problems_unfinished for run in runs):
        parts.append(f"{unfinished:,} unfinished")
    # Those that all have, but without a gold, are the same problems in each run.
    ungraded = runs[0].problems_done - runs[0].problems_not_shared - report.problems
    if others := ungraded + sum(run.problems_not_shared for run in runs):
        parts.append(f"{others:,} more not shared or without a gold")
    if incomplete := sum(run.state == "incomplete" for run in runs):
        parts.append(f"{incomplete:,} of the runs incomplete (see `rollout status`)")
    if rates := [run.unscored_rate for run in runs if run.unscored_rate is not None]:
        unscored = f"{max(rates):.1%} of samples unscored"
        parts.append(f"up to {unscored}" if len(set(rates)) > 1 else unscored)
    return ", ".join(parts)


def accuracy(point: Point) -> str:
    return f"{point.accuracy:.1%} [{100 * point.low:.1f}, {100 * point.high:.1f}]"


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def count(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def flops(value: float | None) -> str:
    return "-" if value is None else f"{value:.2e}".replace("e+", "e")
