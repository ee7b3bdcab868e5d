"""Means over problems, with 95% percentile bootstrap intervals."""

from typing import NamedTuple

import numpy as np

from rollout.analysis.rows import Array

RESAMPLES = 2000
_CLUSTERS = 1024


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


class Bootstrap:
    """One set of resamples for every figure on the same problems.

    Copies of a problem are resampled together. Many problems are resampled in batches, which gives
    the same interval in constant time.
    """

    def __init__(self, hashes: Array) -> None:
        """`hashes` has one for each problem, and is equal for copies."""
        distinct, ranks = np.unique(hashes, return_inverse=True)
        self._distinct = len(distinct)
        clusters = min(len(distinct), _CLUSTERS)
        self._cluster = ranks * clusters // len(distinct)
        random = np.random.default_rng(0)
        self._weights = random.multinomial(clusters, [1 / clusters] * clusters, RESAMPLES) * 1.0
        self._sizes = self._weights @ np.bincount(self._cluster)

    def estimate(self, values: Array, least: float = 0) -> Estimate:
        """Of values from `least` to 1."""
        sums = np.bincount(self._cluster, values)
        if values.min() == values.max():
            # Every resample is alike. This share of other problems could still have gone unseen.
            value, unseen = float(values[0]), 1 - 0.025 ** (1 / self._distinct)
            return Estimate(value, value + unseen * (least - value), value + unseen * (1 - value))
        low, high = np.quantile(self._weights @ sums / self._sizes, [0.025, 0.975])
        return Estimate(float(sums.sum() / len(values)), float(low), float(high))
