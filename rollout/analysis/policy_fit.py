"""Fits a compute-optimal policy, and measures it on problems that the fit did not see.

Snell et al. give every bin the same budget. Here the budget is a mean over problems, so what an
easy bin leaves goes to the bin that gains most from it. The probe is part of that budget, so its
size is fitted too, and where it does not repay its cost the policy is one strategy with no probe.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from rollout.analysis.difficulty import quantile_bins
from rollout.analysis.policy_outcomes import GENERATED, RIGHT, Outcomes, Results
from rollout.strategies.policy import Allocation, Policy, choice_of, difficulty_bin

FOLDS = 5
METHODS = {
    "policy": "the policy, with its probe charged: what a run on new problems will get",
    "best_of_n": "independent samples",
    "best_single": "the best one strategy for all problems, with no probe",
    "probe_free": "the policy, charged only for the strategy that it chose; no run gets this",
    "oracle": "bins by the gold, from half the samples, neither used nor charged; no run gets this",
}

Indices = npt.NDArray[np.intp]


@dataclass(frozen=True)
class Figure:
    """Means over held-out problems."""

    method: str
    budget: int
    accuracy: float
    tokens: float
    verifier_tokens: float


@dataclass(frozen=True)
class Fit:
    policy: Policy
    figures: list[Figure]
    problems: int
    left_out: int
    simulated: bool


class _Plan(NamedTuple):
    """An allocation for one budget, with what it would do on every problem."""

    probe: int
    edges: tuple[float, ...]
    strategies: list[int]
    """By bin."""
    levels: Indices
    """Each problem's bin, counted from 0."""

    def on(self, results: Results, problems: Indices) -> Results:
        return np.asarray(results[problems, np.take(self.strategies, self.levels[problems])])


def fit(outcomes: Outcomes, bins: int) -> Fit:
    everything = np.arange(len(outcomes.ids))
    choices = [choice_of(strategy) for strategy in outcomes.strategies]
    budgets = {
        budget: Allocation(plan.probe, plan.edges, tuple(choices[i] for i in plan.strategies))
        for budget, plan in zip(outcomes.budgets, _policy(outcomes, bins, everything), strict=True)
    }
    policy, figures = Policy(budgets, outcomes.fitted_for), cross_validate(outcomes, bins)
    return Fit(policy, figures, len(everything), outcomes.left_out, outcomes.simulated)


def cross_validate(outcomes: Outcomes, bins: int) -> list[Figure]:
    """The probe's size, the edges and the choices all come from the other folds."""
    by_gold = quantile_bins(dict(zip(outcomes.ids, outcomes.pass_rate, strict=True)), bins)
    oracle = np.array([by_gold[key] - 1 for key in outcomes.ids])
    alone, everything = outcomes.results[0], np.arange(len(oracle))
    totals = {method: np.zeros((len(outcomes.budgets), 3), np.int64) for method in METHODS}
    totals["best_of_n"] = alone[:, : len(outcomes.budgets)].sum(axis=0)
    for train, test in _folds(outcomes, everything):
        for row, plan in enumerate(_policy(outcomes, bins, train)):
            charged, free = plan.on(outcomes.results[plan.probe], test), plan.on(alone, test)
            free[:, RIGHT] = charged[:, RIGHT]
            totals["policy"][row] += charged.sum(axis=0)
            totals["probe_free"][row] += free.sum(axis=0)
        for row, plan in enumerate(_plans(outcomes, 0, (), oracle, train, by_oracle=True)):
            totals["oracle"][row] += plan.on(alone, test).sum(axis=0)
    totals["best_single"] = _held_out(outcomes, partial(_after_probe, outcomes, 0, 1), everything)
    return [
        Figure(method, budget, *(total[row] / len(everything)).tolist())
        for row, budget in enumerate(outcomes.budgets)
        for method, total in totals.items()
    ]


def quantile_edges(values: npt.NDArray[np.float64], bins: int) -> tuple[float, ...]:
    """Falling. Equal values share a bin, so there may be fewer bins than asked for."""
    distinct, counts = np.unique(values, return_counts=True)
    below = np.cumsum(counts)[:-1] / len(values)
    cuts = {int(np.abs(below - k / bins).argmin()) for k in range(1, bins) if len(below)}
    return tuple(float(distinct[cut + 1]) for cut in sorted(cuts, reverse=True))


def allocate(totals: Results, limits: Sequence[int]) -> list[tuple[int, ...]]:
    """For each limit on tokens, the strategy for each bin that gets the most problems right.

    `totals` is by bin and strategy. A tie goes to the cheaper plan, and a limit that no plan meets
    gets the cheapest.
    """
    frontier: list[tuple[int, int, tuple[int, ...]]] = [(0, 0, ())]
    for options in totals.tolist():
        plans = sorted(
            (tokens + option[GENERATED], missed - option[RIGHT], (*plan, index))
            for tokens, missed, plan in frontier
            for index, option in enumerate(options)
        )
        frontier = plans[:1]
        for entry in plans:
            if entry[1] < frontier[-1][1]:
                frontier.append(entry)
    affordable = np.searchsorted([tokens for tokens, _, _ in frontier], limits, side="right")
    return [frontier[max(count - 1, 0)][2] for count in affordable]


def _policy(outcomes: Outcomes, bins: int, train: Indices) -> list[_Plan]:
    """More bins always fit better, so the probe's size is itself chosen on held-out problems."""
    fitters = {size: partial(_after_probe, outcomes, size, bins) for size in outcomes.results}
    plans = {size: fitter(train) for size, fitter in fitters.items()}
    totals = {size: _held_out(outcomes, fitter, train) for size, fitter in fitters.items()}
    chosen = []
    for row, budget in enumerate(outcomes.budgets):
        ranks = [(-t[row, RIGHT], t[row, GENERATED], n) for n, t in totals.items() if n <= budget]
        chosen.append(plans[min(ranks)[-1]][row])
    return chosen


def _folds(outcomes: Outcomes, problems: Indices) -> Iterator[tuple[Indices, Indices]]:
    """Problems to fit on and to test on. Those with the same text stay together."""
    folds = np.unique(outcomes.text_hashes[problems], return_inverse=True)[1] % FOLDS
    return ((problems[folds != fold], problems[folds == fold]) for fold in range(FOLDS))


def _held_out(
    outcomes: Outcomes, fitter: Callable[[Indices], list[_Plan]], problems: Indices
) -> Results:
    """By budget, the totals over all folds."""
    totals = np.zeros((len(outcomes.budgets), 3), np.int64)
    for train, test in _folds(outcomes, problems):
        totals += [p.on(outcomes.results[p.probe], test).sum(axis=0) for p in fitter(train)]
    return totals


def _after_probe(outcomes: Outcomes, probe: int, bins: int, train: Indices) -> list[_Plan]:
    rates = outcomes.predicted_pass_rate[probe]
    edges = quantile_edges(rates[train], bins)
    levels = np.array([difficulty_bin(rate, edges) - 1 for rate in rates.tolist()])
    return _plans(outcomes, probe, edges, levels, train)


def _plans(
    outcomes: Outcomes,
    probe: int,
    edges: tuple[float, ...],
    levels: Indices,
    train: Indices,
    by_oracle: bool = False,
) -> list[_Plan]:
    """One for each budget. A best-of-N smaller than the probe is the probe, and is left out."""
    smaller = sum(budget < probe for budget in outcomes.budgets)
    allowed = outcomes.unseen_by_oracle if by_oracle else range(smaller, len(outcomes.strategies))
    results = outcomes.results[probe][train][:, list(allowed)]
    totals = np.array([results[levels[train] == k].sum(axis=0) for k in range(levels.max() + 1)])
    limits = outcomes.results[0][train, : len(outcomes.budgets), GENERATED].sum(axis=0)
    plans = allocate(totals, limits.tolist())
    return [_Plan(probe, edges, [allowed[index] for index in plan], levels) for plan in plans]
