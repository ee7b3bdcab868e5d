"""Where a plot's lines, ticks and legend go. `templates/plot.svg` draws them."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rollout.analysis.cells import basis, label
from rollout.analysis.diagnostics import VerifierQuality
from rollout.analysis.figures import Report, RunSummary
from rollout.analysis.scaling import METHODS, ORACLES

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
_APART = 7
# SVG paths around a point: a circle, a square, a triangle, a diamond and a triangle upside down.
_SHAPES = (
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.5-3.5h7v7h-7z",
    "m0-5l5 8.5h-10z",
    "m0-5l5 5l-5 5l-5-5z",
    "m0 5l5-8.5h-10z",
)


class Mark(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    tip: str
    shift: float = 0


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    dash: str
    marks: list[Mark]
    band: bool = True
    """Whether its intervals are drawn as a band. A plot of several runs draws the rest as bars."""
    bars: bool = False
    shape: str = ""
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
    """One run's methods, or each family's own. None if no cost on `axis` is known."""
    series, unknown = list[Series](), 0
    for place, run in enumerate({run.family: run for run in runs}.values()):
        own = report.methods(run.run)
        shown = [method for method in own if method in methods]
        if not methods and len(runs) == 1:
            shown = list(own)
        for turn, method in enumerate(shown or [m for m in own if m == run.method]):
            name, points = METHODS[method], report.curve(run.run, method)
            if len(runs) > 1:
                name = f"{label(replace(run, name=run.family))}: {name}"
                points = report.family_curve(run.family, method)
            marks = [
                Mark(x, p.accuracy, p.low, p.high, f"{name}, n={p.n:,}: {p.accuracy:.1%}")
                for p in points
                if (x := getattr(p, axis))
            ]
            if len(runs) > 1:
                style = (_colour(place), _DASHES[(turn + place // len(_COLOURS)) % len(_DASHES)])
            elif method in ORACLES:
                style = (_ORACLE, _DASHES[1])
            else:
                style = (_colour(list(METHODS).index(method) - len(ORACLES)), _DASHES[0])
            band = method in (run.method, *ORACLES) or len(shown) < 4
            if len(runs) > 1:  # Several bands would hide each other.
                band = run.family == report.summary(report.comparisons[0].point.run).family
            if marks:
                bars = len(marks) == 1 or (len(runs) > 1 and not band)
                series.append(Series(name, *style, marks, band and not bars, bars))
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
    placed, taken = [], list[Mark]()
    for place, (line, name) in enumerate(zip(series, names, strict=True)):
        row, column = divmod(place, (_WIDTH - _LEFT) // width)
        marks = [
            Mark(x.pixel(m.x), y.pixel(m.y), y.pixel(m.low), y.pixel(m.high), m.tip)
            for m in line.marks
        ]
        marks = [_beside(mark, taken) for mark in marks]
        taken += (mark for mark in marks if mark.tip)
        legend = (_LEFT + column * width, _BOTTOM + 66 + 20 * row)
        shape = _SHAPES[place % len(_SHAPES)]
        placed.append(replace(line, name=name, marks=marks, legend=legend, shape=shape))
    if any(mark.shift for mark in taken):
        subtitle += "; marks that coincide are side by side"
    height = placed[-1].legend[1] + 18
    return Plot(title, subtitle, x_title, y_title, x.ticks, y.ticks, placed, height)


def _beside(mark: Mark, taken: Sequence[Mark]) -> Mark:
    """A mark that would hide another is drawn next to it. Its line still passes its true place."""
    for step in range(2 * len(taken) + 1):
        shift = _APART * ((step + 1) // 2) * (1 if step % 2 else -1)
        near = (m for m in taken if abs(m.y - mark.y) < _APART)
        if all(abs(m.x + m.shift - mark.x - shift) > _APART - 1 for m in near):
            break
    return mark._replace(shift=shift)


def _linear(least: float, most: float, start: float, end: float) -> _Scale:
    """In whole percentages, from 0 to 100 at the widest."""
    step = next(step for step in (1, 2, 5, 10, 20) if 100 * (most - least) <= 6 * step)
    low = min(math.floor(100 * least / step + 1e-6), 100 // step - 1) * step
    high = max(math.ceil(100 * most / step - 1e-6) * step, low + step)

    def pixel(value: float) -> float:
        return round(start + (end - start) * (100 * value - low) / (high - low), 1)

    return _Scale(pixel, [Tick(pixel(at / 100), f"{at}%") for at in range(low, high + 1, step)])


def _logarithmic(values: Sequence[float], base: int) -> _Scale:
    """From the last tick below the values to the first one above them."""
    low, high = math.log(min(values), base), math.log(max(values), base)
    factors = (1, 2, 5) if base == 10 and high - low < 3 else (1,)
    powers = range(math.floor(low) - 1, math.ceil(high) + 2)
    every = [factor * base**power for power in powers for factor in factors]
    first = max(at for at in every if at <= min(values))
    last = min(at for at in every if at >= max(values) and at > first)
    start, end = _LEFT + 2 * _APART, _RIGHT - 2 * _APART

    def pixel(value: float) -> float:
        return round(start + (end - start) * math.log(value / first) / math.log(last / first), 1)

    return _Scale(pixel, [Tick(pixel(at), _short(at)) for at in every if first <= at <= last])


def _short(value: float) -> str:
    return f"{value:,.8g}" if value < 1e8 else f"{value:.0e}".replace("e+0", "e").replace("e+", "e")


def _colour(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]
