"""Fitting and cross-validating a policy, on outcomes that the tests make up."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from rollout.analysis.policy_fit import allocate, fit, quantile_edges
from rollout.analysis.policy_outcomes import Outcomes
from rollout.config.strategy import StrategyConfig
from rollout.strategies.policy import Allocation, difficulty_bin


def outcomes_of(right, tokens, rates, **changes):
    """Strategy i is best-of-(i + 1), and the first is the probe."""
    problems, count = right.shape
    results = np.stack([right, np.broadcast_to(tokens, right.shape), 0 * right], axis=2)
    made = Outcomes(
        strategies=[StrategyConfig(n=n) for n in range(1, count + 1)],
        budgets=list(range(1, count + 1)),
        ids=[str(index) for index in range(problems)],
        text_hashes=np.arange(problems),
        results={0: results, 1: results},
        predicted_pass_rate={0: 0 * rates, 1: rates},
        pass_rate=rates,
        unseen_by_oracle=list(range(count)),
        left_out=0,
        fitted_for={},
        simulated=True,
    )
    return replace(made, **changes)


def figures(fitted, budget):
    return {f.method: (f.accuracy, f.tokens) for f in fitted.figures if f.budget == budget}


@pytest.mark.parametrize("seed", range(20))
def test_the_allocation_is_the_best_of_all_plans(seed):
    totals = np.random.default_rng(seed).integers(1, 20, (3, 4, 3))
    plans = itertools.product(range(4), repeat=3)
    worth = {plan: tuple(totals[range(3), plan].sum(axis=0)[:2]) for plan in plans}
    for limit, plan in enumerate(allocate(totals, range(60))):
        within = [(right, -tokens) for right, tokens in worth.values() if tokens <= limit]
        if within:
            assert (worth[plan][0], -worth[plan][1]) == max(within)
        else:
            assert worth[plan][1] == min(tokens for _, tokens in worth.values())


def test_edges_follow_quantiles_and_never_split_equal_values():
    assert quantile_edges(np.arange(10.0), 5) == (8, 6, 4, 2)
    assert quantile_edges(np.array([1.0] + [0.5] * 19), 5) == (1,)
    assert quantile_edges(np.ones(10), 5) == ()
    assert [difficulty_bin(value, (8, 6)) for value in (9, 8, 7, 6, 0)] == [1, 1, 2, 2, 3]


def test_what_easy_problems_leave_goes_to_the_hard_ones():
    fitted = with_probe_cost(0)
    assert [choice["n"] for choice in fitted.policy.budgets[2].choices] == [1, 3]
    assert figures(fitted, 2)["policy"] == (1, 20)
    assert figures(fitted, 2)["best_of_n"] == (0.5, 24)
    assert figures(fitted, 2)["best_single"] == (0.5, 10)


def with_probe_cost(cost):
    """Easy problems need the first strategy, hard ones the third; the probe tells which."""
    easy = np.arange(100) % 2
    right = np.stack([easy, easy, np.ones(100, int)], axis=1)
    outcomes = outcomes_of(right, [10, 24, 30], easy.astype(float))
    outcomes.results[1] = outcomes.results[0] + np.array([0, cost, 0])
    return fit(outcomes, 5)


def test_only_the_policy_pays_for_the_probe():
    at_two = figures(with_probe_cost(2), 2)
    assert (at_two["policy"], at_two["probe_free"]) == ((1, 22), (1, 20))


def test_a_probe_that_does_not_repay_its_cost_is_dropped():
    fitted = with_probe_cost(15)
    assert fitted.policy.budgets[3] == Allocation(0, (), ({"name": "best_of_n", "n": 3},))
    assert figures(fitted, 3)["policy"] == figures(fitted, 3)["best_single"] == (1, 30)


@pytest.mark.parametrize("copies", [1, 5])
def test_pure_noise_earns_nothing_even_if_problems_repeat(copies):
    """Measured on the problems that chose them, these bins and strategies would score over 70%."""
    rng = np.random.default_rng(0)
    right, rates = rng.integers(0, 2, (400, 30)), rng.random(400)
    repeated = np.arange(400).repeat(copies)
    outcomes = outcomes_of(right[repeated], 1, rates[repeated], text_hashes=repeated)
    for accuracy, _ in figures(fit(outcomes, 20), 30).values():
        assert accuracy == pytest.approx(0.5, abs=0.075)
