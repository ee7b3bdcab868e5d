"""Fits a compute-optimal policy, and measures it on problems that the fit did not see.

Snell et al. give every bin the same budget. Here the budget is a mean over problems, so what an
easy bin leaves goes to the bin that gains most from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from rollout.analysis.difficulty import quantile_bins
from rollout.analysis.policy import Policy, bin_of, choice_of
from rollout.analysis.policy_outcomes import GENERATED, RIGHT, Outcomes, Results

FOLDS = 5
METHODS = {
    "policy": "the policy, with its probe charged: what a run on new problems will get",
    "best_of_n": "independent samples",
    "best_single": "the best one strategy for all problems, with no probe",
    "probe_free": "the policy, charged only for the strategy that it chose; no run gets this",
    "oracle": "bins by the gold, from further samples that are not charged; no run gets this",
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


def fit(outcomes: Outcomes, bins: int) -> Fit:
    everything = np.arange(len(outcomes.ids))
    edges, _, plans = _fit_on(outcomes, everything, bins)
    budgets = {
        budget: tuple(choice_of(outcomes.strategies[index]) for index in plan)
        for budget, plan in zip(outcomes.budgets, plans.tolist(), strict=True)
        if budget >= outcomes.probe
    }
    policy = Policy(outcomes.probe, edges, budgets, outcomes.fitted_for)
    figures = [figure for figure in cross_validate(outcomes, bins) if figure.budget in budgets]
    return Fit(policy, figures, len(everything), outcomes.left_out, outcomes.simulated)


def cross_validate(outcomes: Outcomes, bins: int) -> list[Figure]:
    """Edges and choices come from the other folds. Problems with the same text share a fold."""
    folds = np.unique(outcomes.text_hashes, return_inverse=True)[1] % FOLDS
    by_gold = quantile_bins(dict(zip(outcomes.ids, outcomes.pass_rate, strict=True)), bins)
    oracle = np.array([by_gold[key] - 1 for key in outcomes.ids])
    one_bin, every = np.zeros_like(oracle), range(len(outcomes.strategies))
    picks = {method: np.zeros((len(outcomes.budgets), len(folds)), np.intp) for method in METHODS}
    picks["best_of_n"] += np.arange(len(outcomes.budgets))[:, None]
    picks["probe_free"] = picks["policy"]
    for fold in range(FOLDS):
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        _, levels, plans = _fit_on(outcomes, train, bins)
        picks["policy"][:, test] = plans[:, levels[test]]
        for method, levels, allowed in (
            ("best_single", one_bin, every),
            ("oracle", oracle, outcomes.unseen_by_oracle),
        ):
            plans = _plans(outcomes, outcomes.alone, train, levels, allowed)
            picks[method][:, test] = plans[:, levels[test]]

    uncharged = outcomes.alone.copy()
    uncharged[:, :, RIGHT] = outcomes.probed[:, :, RIGHT]
    results = {"policy": outcomes.probed, "probe_free": uncharged}
    figures = []
    for row, budget in enumerate(outcomes.budgets):
        for method, picked in picks.items():
            got = results.get(method, outcomes.alone)[np.arange(len(folds)), picked[row]]
            figures.append(Figure(method, budget, *got.mean(axis=0).tolist()))
    return figures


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


def _fit_on(
    outcomes: Outcomes, train: Indices, bins: int
) -> tuple[tuple[float, ...], Indices, Indices]:
    """The edges, every problem's bin counted from 0, and the strategies by budget and bin."""
    edges = quantile_edges(outcomes.ease[train], bins)
    levels = np.array([bin_of(value, edges) - 1 for value in outcomes.ease.tolist()])
    beyond_probe = range(outcomes.budgets.index(outcomes.probe), len(outcomes.strategies))
    return edges, levels, _plans(outcomes, outcomes.probed, train, levels, beyond_probe)


def _plans(
    outcomes: Outcomes, results: Results, train: Indices, levels: Indices, allowed: Sequence[int]
) -> Indices:
    totals = [results[train[levels[train] == k]].sum(axis=0) for k in range(levels.max() + 1)]
    limits = outcomes.alone[train, : len(outcomes.budgets), GENERATED].sum(axis=0)
    plans = allocate(np.array(totals)[:, list(allowed)], limits.tolist())
    return np.array([[allowed[index] for index in plan] for plan in plans], np.intp)
