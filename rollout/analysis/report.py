"""Every number of a report. The tables, the plots and the JSON all show these."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from rollout.analysis import diagnostics
from rollout.analysis.diagnostics import Revisions, Share, VerifierQuality
from rollout.analysis.difficulty import quantile_bins
from rollout.analysis.families import family_names
from rollout.analysis.flops import allowance, flops
from rollout.analysis.intervals import Bootstrap
from rollout.analysis.rows import Array, MeasuredRun
from rollout.analysis.scaling import METHODS, ORACLES, STOPPING, Outcome, Scaling
from rollout.analysis.scores import ScoreSummary, summarise_scores
from rollout.base.options import flag
from rollout.errors import UsageError

BINS = 5
INFERENCE_RATIOS = (0.16, 0.79, 22.0)
"""Those of Snell et al. (2024)."""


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


def shared_keys(runs: Sequence[MeasuredRun], graded: bool) -> Array:
    """The problems that every run has, in an order that is random and always the same."""
    keys = [run.problems.key[run.problems.graded | (not graded)] for run in runs]
    return reduce(np.intersect1d, keys, np.sort(keys[0]))


def make_report(
    runs: Sequence[MeasuredRun],
    sizes: Sequence[Mapping[str, int]],
    budgets: Sequence[int] = (),
    larger: str | None = None,
    inference_ratios: Sequence[float] = INFERENCE_RATIOS,
) -> Report:
    """`budgets` are values of n beside the usual ones. `larger` is the path of one of the runs."""
    if larger and len(runs) == 1:
        raise UsageError(
            f"{flag('larger')}: {larger} is the only run; name the smaller model's run too"
        )
    shared = len(shared_keys(runs, graded=False))
    if not shared:
        raise UsageError("the runs have no problem in common; report on them one at a time")
    keys = shared_keys(runs, graded=True)
    names = _short_names([run.run.path for run in runs])
    families = family_names([run.run for run in runs], names)
    parts = [_Part(*each, keys, shared) for each in zip(runs, names, families, sizes, strict=True)]
    summaries = [part.summary for part in parts]
    simulated = any(summary.simulated for summary in summaries)
    if not len(keys):
        return Report(0, simulated, summaries, [], [], None, [], [])

    figures = _Figures([part for part in parts if part.summary.run != larger] or parts)
    outcomes = {part: part.scaling.curve(budgets) for part in parts}
    curves = [figures.point(part, o) for part in parts for o in _by_method(outcomes[part])]
    if missing := set(budgets) - {point.n for point in curves}:
        raise UsageError(f"{flag('n')}: no run can be subsampled to n={min(missing)}")
    ratios = [figures.point(part, o) for part in parts for o in part.scaling.ratios()]
    matched = list(_matches(figures, outcomes, larger, inference_ratios)) if larger else []
    if len(parts) == 1:
        comparisons, cost = _beside_one_sample(figures, outcomes[parts[0]]), None
    else:
        comparisons, cost = _beside_the_baseline(figures, parts)
    tables = (curves, ratios, figures.difficulty, matched, comparisons)
    return Report(len(keys), simulated, summaries, *tables, cost)


class _Part:
    """One run, on the graded problems that all share."""

    def __init__(
        self,
        whole: MeasuredRun,
        name: str,
        family: str,
        sizes: Mapping[str, int],
        keys: Array,
        shared: int,
    ) -> None:
        status, measured = whole.run.status(), whole.only(keys)
        self.ids: list[str] = measured.problems.id.tolist()
        self.contents = measured.problems.content
        self.scaling = Scaling(measured, scored="top_score" in status.accuracy)
        # An import need not say which samples were cut off.
        cut_off_known = status.cut_off_rate or not np.isnan(whole.rows.prompt).all()
        self.summary = RunSummary(
            run=status.run,
            name=name,
            family=family,
            strategy=status.strategy,
            model=whole.run.config["generator"]["model"],
            simulated=status.simulated,
            state=status.state,
            method=self.scaling.own_method,
            subsampled_by=self.scaling.unit,
            parameters=dict(sizes),
            problems_done=len(whole.problems.key),
            problems_failed=status.problems_failed,
            problems_unfinished=max(
                status.problems_total - status.problems_failed - len(whole.problems.key), 0
            ),
            problems_without_gold=int((~whole.problems.graded).sum()),
            problems_not_shared=len(whole.problems.key) - shared,
            solutions=status.solutions,
            grader_timeouts=status.grader_timeouts,
            cut_off_rate=status.cut_off_rate if cut_off_known else None,
            unanswered_rate=status.unanswered_rate,
            undecided_rate=status.undecided_rate,
            duplicate_rate=status.duplicate_rate,
            unscored_rate=status.unscored_rate,
            verifier=diagnostics.verifier_quality(measured),
            revisions=diagnostics.revisions(measured),
            trace_error=diagnostics.trace_error(measured),
            scores=summarise_scores(whole),
        )


class _Figures:
    """Turns each problem's result into means, intervals and means by difficulty."""

    def __init__(self, parts: Sequence[_Part]) -> None:
        judge = max(parts, key=lambda p: (p.scaling.unit == "sample", p.summary.solutions))
        self.baseline = judge
        rates = judge.scaling.pass_rates()
        bins = quantile_bins(
            dict(zip(judge.ids, rates.tolist(), strict=True)), min(BINS, len(rates))
        )
        self._bins = np.array([bins[problem_id] - 1 for problem_id in judge.ids])
        self._sizes = np.bincount(self._bins)
        self.bootstrap = Bootstrap(judge.contents)
        self.difficulty = Difficulty(judge.summary.run, self._sizes.tolist(), self.by_bin(rates))

    def by_bin(self, values: Array) -> list[float]:
        return list(map(float, np.bincount(self._bins, values) / self._sizes))

    def point(self, part: _Part, outcome: Outcome) -> Point:
        summary, cost = part.summary, outcome.cost
        return Point(
            summary.run,
            outcome.method,
            outcome.n,
            *self.bootstrap.estimate(outcome.right),
            samples=cost.samples,
            tokens=_known(cost.generated),
            prompt_tokens=_known(cost.prompt),
            verifier_tokens=_known(cost.verifier),
            flops=flops(cost, summary.parameters),
            chains=outcome.chains,
            by_difficulty=self.by_bin(outcome.right),
            problems=len(outcome.right),
            problems_failed=summary.problems_failed,
            unscored_rate=summary.unscored_rate,
            simulated=summary.simulated,
        )

    def compare(self, part: _Part, outcome: Outcome, baseline: Outcome) -> Comparison:
        points = self.point(part, outcome), self.point(self.baseline, baseline)
        return Comparison(*points, *self.bootstrap.estimate(outcome.right - baseline.right, -1))


def _beside_one_sample(figures: _Figures, outcomes: list[Outcome]) -> list[Comparison]:
    part = figures.baseline
    largest = {o.method: o for o in _by_method(outcomes) if o.method not in STOPPING}
    ordered = sorted(largest.values(), key=lambda outcome: outcome.method in ORACLES)
    one = next((o for o in outcomes if o.method in ORACLES and o.n == 1), None)
    if one is None or one is largest[one.method]:
        return [Comparison(figures.point(part, outcome)) for outcome in ordered]
    return [Comparison(figures.point(part, one)), *(figures.compare(part, o, one) for o in ordered)]


def _beside_the_baseline(figures: _Figures, parts: list[_Part]) -> tuple[list[Comparison], str]:
    outcomes = {part: part.scaling.own() for part in parts}
    points = {part: figures.point(part, outcome) for part, outcome in outcomes.items()}
    known = (cost for cost in ("flops", "tokens") if all(getattr(p, cost) for p in points.values()))
    cost, baseline = next(known, "samples"), figures.baseline
    comparisons = [Comparison(points[baseline])]
    families = list(dict.fromkeys(part.summary.family for part in parts))
    for part in sorted(parts, key=lambda p: (families.index(p.summary.family), points[p].n)):
        if part is not baseline:
            share = getattr(points[part], cost) / (getattr(points[baseline], cost) or 1)
            comparisons.append(figures.compare(part, outcomes[part], baseline.scaling.own(share)))
    return comparisons, cost


def _matches(
    figures: _Figures, outcomes: Mapping[_Part, list[Outcome]], larger: str, ratios: Sequence[float]
) -> Iterator[Match]:
    [rival] = [part for part in outcomes if part.summary.run == larger]
    # Its cheapest point: one answer, unless the run cannot be subsampled.
    methods = ORACLES if rival.scaling.unit in ("sample", "chain") else [rival.summary.method]
    theirs = next(outcome for outcome in outcomes[rival] if outcome.method in methods)
    price = figures.point(rival, theirs)
    for part in (part for part in outcomes if part is not rival):
        ours = [(figures.point(part, o), o) for o in outcomes[part] if o.method not in ORACLES]
        priced = [(point.flops, point, o) for point, o in ours if point.flops is not None]
        if not priced or not price.flops:
            unpriced = larger if priced else part.summary.run
            raise UsageError(
                f"{flag('larger')}: the FLOPs of {unpriced} are not known; "
                f"they need token counts, and sizes as in {flag('parameters', 'RUN:generator=7B')}"
            )
        scale = rival.summary.parameters["generator"] / part.summary.parameters["generator"]
        if scale <= 1:
            raise UsageError(
                f"{flag('larger')}: {larger} has no larger model than {part.summary.run}"
            )
        for ratio in (*ratios, None):
            budget = price.flops / scale * allowance(scale, ratio)
            for method in dict.fromkeys(point.method for _, point, _ in priced):
                terms = (part.summary.run, method, larger, scale, ratio, budget, price.accuracy)
                within = [(p, o) for cost, p, o in priced if p.method == method and cost <= budget]
                if not within:
                    yield Match(*terms, None)
                    continue
                point, outcome = within[-1]
                gain = outcome.right - theirs.right
                estimate = figures.bootstrap.estimate(gain, -1)
                yield Match(*terms, point, *estimate, figures.by_bin(gain))


def _by_method(outcomes: list[Outcome]) -> list[Outcome]:
    return sorted(outcomes, key=lambda outcome: (list(METHODS).index(outcome.method), outcome.n))


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value


def _short_names(paths: Sequence[str]) -> list[str]:
    """The fewest trailing folders that tell the runs apart."""
    for parts in range(1, max(path.count("/") for path in paths) + 1):
        names = ["/".join(path.split("/")[-parts:]) for path in paths]
        if len(set(names)) == len(paths):
            return names
    return list(paths)
