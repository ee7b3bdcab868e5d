"""Makes the figures of a report from measured runs."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from rollout.analysis.comparisons import beside_one_sample, beside_the_baseline, matches
from rollout.analysis.estimates import Estimator, Part, by_method
from rollout.analysis.families import family_names
from rollout.analysis.figures import Report
from rollout.analysis.rows import Array, MeasuredRun
from rollout.base.options import flag
from rollout.errors import UsageError

INFERENCE_RATIOS = (0.16, 0.79, 22.0)
"""Those of Snell et al. (2024)."""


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
    parts = [Part(*each, keys, shared) for each in zip(runs, names, families, sizes, strict=True)]
    summaries = [part.summary for part in parts]
    simulated = any(summary.simulated for summary in summaries)
    if not len(keys):
        return Report(0, simulated, summaries, [], [], None, [], [])

    estimator = Estimator([part for part in parts if part.summary.run != larger] or parts)
    outcomes = {part: part.scaling.curve(budgets) for part in parts}
    curves = [estimator.point(part, o) for part in parts for o in by_method(outcomes[part])]
    if missing := set(budgets) - {point.n for point in curves}:
        raise UsageError(f"{flag('n')}: no run can be subsampled to n={min(missing)}")
    ratios = [estimator.point(part, o) for part in parts for o in part.scaling.ratios()]
    matched = list(matches(estimator, outcomes, larger, inference_ratios)) if larger else []
    if len(parts) == 1:
        comparisons, cost = beside_one_sample(estimator, outcomes[parts[0]]), None
    else:
        comparisons, cost = beside_the_baseline(estimator, parts)
    tables = (curves, ratios, estimator.difficulty, matched, comparisons)
    return Report(len(keys), simulated, summaries, *tables, cost)


def _short_names(paths: Sequence[str]) -> list[str]:
    """The fewest trailing folders that tell the runs apart."""
    for parts in range(1, max(path.count("/") for path in paths) + 1):
        names = ["/".join(path.split("/")[-parts:]) for path in paths]
        if len(set(names)) == len(paths):
            return names
    return list(paths)
