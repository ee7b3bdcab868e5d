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
    """One set of resamples for every figure on the same problems, which must be in random order.

    Many problems are resampled in batches. That gives the same interval in constant time.
    """

    def __init__(self, problems: int) -> None:
        clusters = min(problems, _CLUSTERS)
        self._starts = np.arange(clusters) * problems // clusters
        random = np.random.default_rng(0)
        self._weights = random.multinomial(clusters, [1 / clusters] * clusters, RESAMPLES) * 1.0
        self._sizes = self._weights @ np.diff(self._starts, append=problems)

    def estimate(self, values: Array) -> Estimate:
        sums = np.add.reduceat(values, self._starts, dtype=float)
        low, high = np.quantile(self._weights @ sums / self._sizes, [0.025, 0.975])
        return Estimate(float(sums.sum() / len(values)), float(low), float(high))
