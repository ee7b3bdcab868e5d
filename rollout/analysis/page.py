"""The report as one HTML file, which runs no script and loads nothing."""

from collections.abc import Collection, Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from rollout.analysis import plots, tables
from rollout.analysis.browser import Shown
from rollout.analysis.figures import Report, RunSummary

_TEMPLATES = Environment(
    loader=PackageLoader("rollout.analysis"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_svg(plot: plots.Plot) -> str:
    return _TEMPLATES.get_template("plot.svg").render(plot=plot)


def render_page(
    report: Report, shown: Mapping[str, Sequence[Shown]], methods: Collection[str] = ()
) -> str:
    """`shown` holds each run's problems for the browser. `methods` are those of the first plot."""

    def by_axis(runs: Sequence[RunSummary], methods: Collection[str] = ()) -> dict[str, plots.Plot]:
        drawn = {axis: plots.accuracy_plot(report, runs, axis, methods) for axis in plots.AXES}
        return {axis: plot for axis, plot in drawn.items() if plot}

    return _TEMPLATES.get_template("page.html").render(
        report=report,
        shown=shown,
        methods=methods,
        tables=tables,
        by_axis=by_axis,
        calibration_plot=plots.calibration_plot,
    )
