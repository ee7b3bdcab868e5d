"""Every number of a report. The tables, the plots and the JSON all show these."""

from dataclasses import dataclass

from rollout.analysis.diagnostics import Revisions, Share, VerifierQuality
from rollout.analysis.scores import ScoreSummary


@dataclass(frozen=True)
class Point:
    """Costs are means per problem, and None where they are not known."""

    run: str
    method: str
    n: int
    accuracy: float
    low: float
    high: float
    samples: float
    tokens: float | None
    prompt_tokens: float | None
    verifier_tokens: float | None
    flops: float | None
    chains: int | None
    by_difficulty: list[float]
    problems: int
    problems_failed: int
    unscored_rate: float | None
    simulated: bool


@dataclass(frozen=True)
class RunSummary:
    run: str
    name: str
    family: str
    """The name of the curve that it shares with runs that differ only in budget."""
    strategy: str
    model: str | None
    simulated: bool
    state: str
    method: str
    """The one by which the run selected."""
    subsampled_by: str | None
    parameters: dict[str, int]
    problems_done: int
    problems_failed: int
    problems_unfinished: int
    """Neither done nor failed. The quickest problems finish first."""
    problems_without_gold: int
    problems_not_shared: int
    solutions: int
    grader_timeouts: int
    cut_off_rate: float | None
    unanswered_rate: float | None
    undecided_rate: float | None
    duplicate_rate: float | None
    unscored_rate: float | None
    verifier: VerifierQuality | None
    revisions: Revisions | None
    trace_error: Share | None
    scores: ScoreSummary | None


@dataclass(frozen=True)
class Difficulty:
    """Oracle bins: they come from the gold, and from the very samples that `run` is judged on."""

    run: str
    problems: list[int]
    pass_rates: list[float]
    binned_by: str = "oracle"


@dataclass(frozen=True)
class Match:
    """The most that a run can do for the FLOPs of one answer from the larger model."""

    run: str
    method: str
    larger: str
    size_ratio: float
    inference_ratio: float | None
    """None leaves pretraining out."""
    budget: float
    larger_accuracy: float
    point: Point | None
    """None if even the cheapest is over the budget."""
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    by_difficulty: list[float] | None = None


@dataclass(frozen=True)
class Comparison:
    """A run at its whole budget. The difference from the baseline is paired, problem by problem."""

    point: Point
    baseline: Point | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Report:
    problems: int
    """The graded problems that all the runs share. Every accuracy is over these."""
    simulated: bool
    runs: list[RunSummary]
    curves: list[Point]
    ratios: list[Point]
    difficulty: Difficulty | None
    matched: list[Match]
    comparisons: list[Comparison]
    """Of one run, each method beside one sample. Of several, each run's own method beside the
    largest run of independent samples, cut down to the nearest cost."""
    compared_by: str | None = None
    """That cost: `flops`, `tokens` or `samples`."""

    def family_curve(self, family: str, method: str) -> list[Point]:
        """At each n, the point of the largest run that has one."""
        curves = [self.curve(run.run, method) for run in self.runs if run.family == family]
        by_size = sorted(filter(None, curves), key=lambda curve: curve[-1].n)
        points = {point.n: point for curve in by_size for point in curve}
        return [points[n] for n in sorted(points)]

    def curve(self, run: str, method: str) -> list[Point]:
        return [point for point in self.curves if (point.run, point.method) == (run, method)]

    def methods(self, run: str) -> list[str]:
        return list(dict.fromkeys(point.method for point in self.curves if point.run == run))

    def summary(self, run: str) -> RunSummary:
        return next(summary for summary in self.runs if summary.run == run)
