"""Where a plot's lines, ticks and legend go. `templates/plot.svg` draws them."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rollout.analysis.diagnostics import VerifierQuality
from rollout.analysis.report import Report, RunSummary
from rollout.analysis.scaling import METHODS, ORACLES
from rollout.analysis.tables import basis, label

AXES = {
    "tokens": "Generated tokens per problem",
    "samples": "Samples per problem",
    "flops": "FLOPs per problem, verifier included",
}

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#7b3294")
_DASHES = ("none", "7 4", "2 3", "9 3 2 3", "12 6")
_ORACLE = "#8a919c"
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 760, 62, 736, 62, 352
_CHARACTER = 6.6


class Mark(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    tip: str


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    dash: str
    marks: list[Mark]
    band: bool = True
    legend: tuple[float, float] = (0, 0)


class Tick(NamedTuple):
    at: float
    text: str


@dataclass(frozen=True)
class Plot:
    """All places are in pixels."""

    title: str
    subtitle: str
    x_title: str
    y_title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    series: list[Series]
    height: float
    width = _WIDTH
    frame = (_LEFT, _RIGHT, _TOP, _BOTTOM)


def accuracy_plot(
    report: Report, runs: Sequence[RunSummary], axis: str, methods: Collection[str] = ()
) -> Plot | None:
    """One run's methods, or each of several runs' own. None if no cost on `axis` is known."""
    series, unknown = list[Series](), 0
    for place, run in enumerate(runs):
        own = report.methods(run.run)
        shown = [method for method in own if method in methods]
        if not methods and len(runs) == 1:
            shown = list(own)
        for turn, method in enumerate(shown or [m for m in own if m == run.method]):
            name = METHODS[method] if len(runs) == 1 else f"{label(run)}: {METHODS[method]}"
            marks = [
                Mark(x, p.accuracy, p.low, p.high, f"{name}, n={p.n:,}: {p.accuracy:.1%}")
                for p in report.curve(run.run, method)
                if (x := getattr(p, axis))
            ]
            if len(runs) > 1:
                style = (_colour(place), _DASHES[(turn + place // len(_COLOURS)) % len(_DASHES)])
            elif method in ORACLES:
                style = (_ORACLE, _DASHES[1])
            else:
                style = (_colour(list(METHODS).index(method) - len(ORACLES)), _DASHES[0])
            band = len(runs) > 1 or len(shown) < 4 or method in (run.method, *ORACLES)
            if marks:
                series.append(Series(name, *style, marks, band))
            else:
                unknown += 1
    if not series:
        return None
    marks = [mark for line in series for mark in line.marks]
    simulated = " (simulated)" if any(run.simulated for run in runs) else ""
    title = f"Accuracy of {label(runs[0])}" if len(runs) == 1 else f"Accuracy by run{simulated}"
    subtitle = f"{basis(report, runs)}; 95% intervals"
    if unknown:
        subtitle += f"; {unknown} left out, as their cost is not known"
    across = _logarithmic([mark.x for mark in marks], base=2 if axis == "samples" else 10)
    up = _linear(min(m.low for m in marks), max(m.high for m in marks), _BOTTOM, _TOP)
    return _lay_out(title, subtitle, AXES[axis], "Accuracy", across, up, series)


def calibration_plot(run: RunSummary, quality: VerifierQuality) -> Plot:
    marks = [
        Mark(b.score, b.accuracy, b.accuracy, b.accuracy, f"{b.samples:,} samples")
        for b in quality.calibration
    ]
    ideal = [Mark(x, x, x, x, "") for x in (0, 1)]
    series = [
        Series("verifier", _COLOURS[0], _DASHES[0], marks),
        Series("perfectly calibrated", _ORACLE, _DASHES[1], ideal),
    ]
    titles = (f"Calibration in {label(run)}", f"{quality.samples:,} scored samples, in ten bands")
    scales = (_linear(0, 1, _LEFT, _RIGHT), _linear(0, 1, _BOTTOM, _TOP))
    return _lay_out(*titles, "Mean score", "Samples right", *scales, series)


class _Scale(NamedTuple):
    pixel: Callable[[float], float]
    ticks: list[Tick]


def _lay_out(
    title: str,
    subtitle: str,
    x_title: str,
    y_title: str,
    x: _Scale,
    y: _Scale,
    series: list[Series],
) -> Plot:
    names = [line.name if len(line.name) <= 95 else f"...{line.name[-92:]}" for line in series]
    width = round(48 + _CHARACTER * max(map(len, names)))
    placed = []
    for place, (line, name) in enumerate(zip(series, names, strict=True)):
        row, column = divmod(place, (_WIDTH - _LEFT) // width)
        marks = [
            Mark(x.pixel(m.x), y.pixel(m.y), y.pixel(m.low), y.pixel(m.high), m.tip)
            for m in line.marks
        ]
        legend = (_LEFT + column * width, _BOTTOM + 66 + 20 * row)
        placed.append(replace(line, name=name, marks=marks, legend=legend))
    height = placed[-1].legend[1] + 18
    return Plot(title, subtitle, x_title, y_title, x.ticks, y.ticks, placed, height)


def _linear(least: float, most: float, start: float, end: float) -> _Scale:
    """In whole percentages, from 0 to 100 at the widest."""
    step = next(step for step in (1, 2, 5, 10, 20) if 100 * (most - least) <= 6 * step)
    low = min(math.floor(100 * least / step + 1e-6), 100 // step - 1) * step
    high = max(math.ceil(100 * most / step - 1e-6) * step, low + step)

    def pixel(value: float) -> float:
        return round(start + (end - start) * (100 * value - low) / (high - low), 1)

    return _Scale(pixel, [Tick(pixel(at / 100), f"{at}%") for at in range(low, high + 1, step)])


def _logarithmic(values: Sequence[float], base: int) -> _Scale:
    low, high = math.log(min(values), base), math.log(max(values), base)
    margin = max((high - low) * 0.03, (1.05 - (high - low)) / 2)
    low, high = low - margin, high + margin

    def pixel(value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (math.log(value, base) - low) / (high - low), 1)

    factors = (1, 2, 5) if base == 10 and high - low < 4 else (1,)
    powers = range(math.floor(low), math.ceil(high) + 1)
    ticks = [Tick(pixel(at := f * base**power), _short(at)) for power in powers for f in factors]
    return _Scale(pixel, [tick for tick in ticks if _LEFT <= tick.at <= _RIGHT])


def _short(value: float) -> str:
    return f"{value:,.8g}" if value < 1e8 else f"{value:.0e}".replace("e+0", "e").replace("e+", "e")


def _colour(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]
