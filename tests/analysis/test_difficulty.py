from collections import Counter

from rollout.analysis.difficulty import quantile_bins


def test_the_highest_values_are_in_the_first_bin():
    values = {"a": 0.1, "b": 0.9, "c": 0.5, "d": 0.7}
    assert quantile_bins(values, 2) == {"a": 2, "b": 1, "c": 2, "d": 1}
    assert quantile_bins({}, 5) == {}


def test_ties_fill_the_bins_evenly_whatever_the_order():
    values = {f"p{index}": 1.0 for index in range(50)}
    bins = quantile_bins(values, 5)
    assert Counter(bins.values()) == dict.fromkeys(range(1, 6), 10)
    assert bins == quantile_bins(dict(reversed(values.items())), 5)
