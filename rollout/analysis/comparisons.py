"""Paired differences: from one sample, from a baseline run, and from a larger model."""

from collections.abc import Iterator, Mapping, Sequence

from rollout.analysis.estimates import Estimator, Part, by_method
from rollout.analysis.figures import Comparison, Match
from rollout.analysis.flops import allowance
from rollout.analysis.scaling import ORACLES, STOPPING, Outcome
from rollout.base.options import flag
from rollout.errors import UsageError


def beside_one_sample(estimator: Estimator, outcomes: list[Outcome]) -> list[Comparison]:
    part = estimator.baseline
    largest = {o.method: o for o in by_method(outcomes) if o.method not in STOPPING}
    ordered = sorted(largest.values(), key=lambda outcome: outcome.method in ORACLES)
    one = next((o for o in outcomes if o.method in ORACLES and o.n == 1), None)
    if one is None or one is largest[one.method]:
        return [Comparison(estimator.point(part, outcome)) for outcome in ordered]
    return [
        Comparison(estimator.point(part, one)),
        *(estimator.compare(part, o, one) for o in ordered),
    ]


def beside_the_baseline(estimator: Estimator, parts: list[Part]) -> tuple[list[Comparison], str]:
    outcomes = {part: part.scaling.own() for part in parts}
    points = {part: estimator.point(part, outcome) for part, outcome in outcomes.items()}
    known = (cost for cost in ("flops", "tokens") if all(getattr(p, cost) for p in points.values()))
    cost, baseline = next(known, "samples"), estimator.baseline
    comparisons = [Comparison(points[baseline])]
    families = list(dict.fromkeys(part.summary.family for part in parts))
    for part in sorted(parts, key=lambda p: (families.index(p.summary.family), points[p].n)):
        if part is not baseline:
            share = getattr(points[part], cost) / (getattr(points[baseline], cost) or 1)
            comparisons.append(estimator.compare(part, outcomes[part], baseline.scaling.own(share)))
    return comparisons, cost


def matches(
    estimator: Estimator,
    outcomes: Mapping[Part, list[Outcome]],
    larger: str,
    ratios: Sequence[float],
) -> Iterator[Match]:
    [rival] = [part for part in outcomes if part.summary.run == larger]
    # Its cheapest point: one answer, unless the run cannot be subsampled.
    methods = ORACLES if rival.scaling.unit in ("sample", "chain") else [rival.summary.method]
    theirs = next(outcome for outcome in outcomes[rival] if outcome.method in methods)
    price = estimator.point(rival, theirs)
    for part in (part for part in outcomes if part is not rival):
        ours = [(estimator.point(part, o), o) for o in outcomes[part] if o.method not in ORACLES]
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
                estimate = estimator.bootstrap.estimate(gain, -1)
                yield Match(*terms, point, *estimate, estimator.by_bin(gain))
