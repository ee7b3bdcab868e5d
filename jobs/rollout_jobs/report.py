"""`rollout report`: tables, one HTML file, and the same numbers as JSON."""

import json
import logging
import math
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rollout.analysis import tables
from rollout.analysis.browser import browse
from rollout.analysis.flops import model_sizes
from rollout.analysis.page import render_page, render_svg
from rollout.analysis.plots import AXES, accuracy_plot
from rollout.analysis.report import INFERENCE_RATIOS, Report, make_report, shared_keys
from rollout.analysis.rows import measure
from rollout.analysis.scaling import METHODS
from rollout.base.checks import one_of, within
from rollout.base.errors import StorageError, UsageError
from rollout.base.locations import absolute
from rollout.base.printable import printable
from rollout.store.folder import Folder
from rollout.store.run import Run

log = logging.getLogger("rollout")

_PROBLEMS_SHOWN, _MOST_SHOWN = 60, 1000


@dataclass(frozen=True)
class ReportOptions:
    """docs/reports.md describes each."""

    runs: Sequence[str]
    json: bool = False
    html: str | None = None
    svg: str | None = None
    axis: str | None = None
    methods: Sequence[str] = ()
    n: Sequence[int] = ()
    parameters: Sequence[str] = ()
    larger: str | None = None
    inference_ratio: float | None = None
    problems: int | None = None

    def __post_init__(self) -> None:
        one_of("--axis", self.axis, AXES)
        for method in self.methods:
            one_of("--methods", method, METHODS)
        within("--n", min(self.n, default=None), 1)
        within("--inference-ratio", self.inference_ratio, 1e-6)
        within("--problems", self.problems, 0, _MOST_SHOWN)
        for option, path in (("html", self.html), ("svg", self.svg)):
            # So that a run or a data file named by mistake is never overwritten.
            if path is not None and not path.lower().endswith(f".{option}"):
                raise UsageError(f'--{option}: "{path}" does not end in .{option}')
        if self.inference_ratio and not self.larger:
            raise UsageError("--inference-ratio: needs --larger RUN")


def report(options: ReportOptions) -> int:
    larger = absolute(options.larger) if options.larger else None
    paths = dict.fromkeys([*map(absolute, options.runs), *filter(None, [larger])])
    runs = [Run(path) for path in paths]
    sizes = model_sizes(runs, options.parameters)
    measured = [measure(run) for run in runs]
    ratios = [options.inference_ratio] if options.inference_ratio else INFERENCE_RATIOS
    made = make_report(measured, sizes, options.n, larger, ratios)
    if absent := set(options.methods) - {point.method for point in made.curves}:
        raise UsageError(f"--methods: no run has a curve for {min(absent)}")
    if options.svg:
        _write(options.svg, _svg(made, options))

    count = math.ceil(_PROBLEMS_SHOWN / len(runs)) if options.problems is None else options.problems
    keys = shared_keys(measured, graded=False)[:count]
    page = render_page(made, {m.run.path: browse(m, keys) for m in measured}, options.methods)
    try:
        _write(options.html or f"{runs[0].path}/report.html", page)
    except StorageError as error:
        if options.html:
            raise
        log.warning("wrote no page: %s; name another place with --html", error)
    if options.json:
        print(json.dumps(asdict(made), indent=2, allow_nan=False))
    else:
        _print(made)
    return 0


def _svg(made: Report, options: ReportOptions) -> str:
    axes = [options.axis] if options.axis else list(AXES)
    for axis in axes:
        if plot := accuracy_plot(made, made.runs, axis, options.methods):
            return render_svg(plot)
    cause = "no problem has a gold" if not made.problems else f"the {axes[0]} are not known"
    raise UsageError(f"--svg: there is nothing to plot, as {cause}")


def _write(url: str, text: str) -> None:
    folder, _, name = absolute(url).rpartition("/")
    Folder(folder or "/").put(name, text.encode())
    log.warning("wrote %s", printable(url))


def _print(made: Report) -> None:
    # A pipe has no width, and a figure must never be cut short to fit one.
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 200)
    of_runs = (table for run in made.runs for table in tables.of_run(made, run))
    for table in (*tables.overview(made), *of_runs):
        columns = (
            Column(Text(name), justify="left" if place < table.labels else "right", overflow="fold")
            for place, name in enumerate(table.header)
        )
        drawn = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
        for row in table.rows:
            drawn.add_row(*map(Text, row))
        console.print(Text(table.title, "bold"), drawn)
        console.print(Text(f"{table.note}\n" if table.note else "", "dim"), soft_wrap=True)
