"""Sorting problems into bins of equal size, from easy to hard (Snell et al., 2024)."""

from collections.abc import Mapping

from rollout.base.hashing import hash63


def quantile_bins(values: Mapping[str, float], bins: int) -> dict[str, int]:
    """Each problem's bin, from 1 for the highest values. Ties are split by the hash of the id."""
    ranked = sorted(values, key=lambda problem_id: (-values[problem_id], hash63(problem_id)))
    return {problem_id: 1 + rank * bins // len(ranked) for rank, problem_id in enumerate(ranked)}
