"""Measures runs, and writes their report as one HTML page."""

import logging
import math
from dataclasses import dataclass

from rollout.analysis.browser import browse
from rollout.analysis.figures import Report
from rollout.analysis.flops import model_sizes
from rollout.analysis.page import render_page, render_svg
from rollout.analysis.plots import AXES, accuracy_plot
from rollout.analysis.report import INFERENCE_RATIOS, make_report, shared_keys
from rollout.analysis.rows import measure
from rollout.analysis.scaling import METHODS
from rollout.base.checks import one_of, within
from rollout.base.locations import absolute
from rollout.base.options import flag
from rollout.errors import StorageError, UsageError
from rollout.store.folder import Folder
from rollout.store.sweep_folder import runs_in

log = logging.getLogger("rollout")

_PROBLEMS_SHOWN, _MOST_SHOWN = 60, 1000


@dataclass(frozen=True)
class ReportOptions:
    """docs/compare-strategies.md describes each."""

    runs: tuple[str, ...]
    html: str | None = None
    svg: str | None = None
    axis: str | None = None
    methods: tuple[str, ...] = ()
    n: tuple[int, ...] = ()
    parameters: tuple[str, ...] = ()
    larger: str | None = None
    inference_ratio: float | None = None
    problems: int | None = None

    def __post_init__(self) -> None:
        if not self.runs:
            raise UsageError("a report needs at least one run")
        one_of(flag("axis"), self.axis, AXES)
        for method in self.methods:
            one_of(flag("methods"), method, METHODS)
        within(flag("n"), min(self.n, default=None), 1)
        within(flag("inference_ratio"), self.inference_ratio, 1e-6)
        within(flag("problems"), self.problems, 0, _MOST_SHOWN)
        for option, path in (("html", self.html), ("svg", self.svg)):
            # So that a run or a data file named by mistake is never overwritten.
            if path is not None and not path.lower().endswith(f".{option}"):
                raise UsageError(f'{flag(option)}: "{path}" does not end in .{option}')
        if self.inference_ratio and not self.larger:
            raise UsageError(f"{flag('inference_ratio')}: needs {flag('larger', 'RUN')}")


@dataclass(frozen=True)
class WrittenReport:
    figures: Report
    html: str | None
    """Where the page is. None if it was to go into a run that cannot be written to."""
    svg: str | None


def write_report(options: ReportOptions) -> WrittenReport:
    larger = absolute(options.larger) if options.larger else None
    named = (run for path in (*options.runs, *filter(None, [larger])) for run in runs_in(path))
    runs = list({run.path: run for run in named}.values())
    sizes = model_sizes(runs, options.parameters)
    measured = [measure(run) for run in runs]
    ratios = [options.inference_ratio] if options.inference_ratio else INFERENCE_RATIOS
    made = make_report(measured, sizes, options.n, larger, ratios)
    if absent := set(options.methods) - {point.method for point in made.curves}:
        raise UsageError(f"{flag('methods')}: no run has a curve for {min(absent)}")
    if options.svg:
        _write(options.svg, _svg(made, options))

    count = math.ceil(_PROBLEMS_SHOWN / len(runs)) if options.problems is None else options.problems
    keys = shared_keys(measured, graded=False)[:count]
    page = render_page(made, {m.run.path: browse(m, keys) for m in measured}, options.methods)
    html = options.html or f"{absolute(options.runs[0])}/report.html"
    try:
        _write(html, page)
    except StorageError as error:
        if options.html:
            raise
        log.warning("wrote no page: %s; name another place with %s", error, flag("html"))
        return WrittenReport(made, None, options.svg)
    return WrittenReport(made, html, options.svg)


def _svg(made: Report, options: ReportOptions) -> str:
    axes = [options.axis] if options.axis else list(AXES)
    for axis in axes:
        if plot := accuracy_plot(made, made.runs, axis, options.methods):
            return render_svg(plot)
    cause = "no problem has a gold" if not made.problems else f"the {axes[0]} are not known"
    raise UsageError(f"{flag('svg')}: there is nothing to plot, as {cause}")


def _write(url: str, text: str) -> None:
    folder, _, name = absolute(url).rpartition("/")
    Folder(folder or "/").put(name, text.encode())
