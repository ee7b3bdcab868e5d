"""From each problem's result to the figures of a run."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rollout.analysis import diagnostics
from rollout.analysis.difficulty import quantile_bins
from rollout.analysis.figures import Comparison, Difficulty, Point, RunSummary
from rollout.analysis.flops import flops
from rollout.analysis.intervals import Bootstrap
from rollout.analysis.rows import Array, MeasuredRun
from rollout.analysis.scaling import METHODS, Outcome, Scaling
from rollout.analysis.scores import summarise_scores

BINS = 5


class Part:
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


class Estimator:
    """Turns each problem's result into means, intervals and means by difficulty."""

    def __init__(self, parts: Sequence[Part]) -> None:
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

    def point(self, part: Part, outcome: Outcome) -> Point:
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

    def compare(self, part: Part, outcome: Outcome, baseline: Outcome) -> Comparison:
        points = self.point(part, outcome), self.point(self.baseline, baseline)
        return Comparison(*points, *self.bootstrap.estimate(outcome.right - baseline.right, -1))


def by_method(outcomes: list[Outcome]) -> list[Outcome]:
    return sorted(outcomes, key=lambda outcome: (list(METHODS).index(outcome.method), outcome.n))


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value
