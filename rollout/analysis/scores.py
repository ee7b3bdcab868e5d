"""What a run's scores say of it, where no gold does."""

from dataclasses import dataclass

import numpy as np

from rollout.analysis.rows import MeasuredRun, starts_of


@dataclass(frozen=True)
class ScoreSummary:
    """Means over the problems that have a score: the verifier's, or else the grader's reward."""

    problems: int
    samples: float
    mean: float
    best: float


def summarise_scores(measured: MeasuredRun) -> ScoreSummary | None:
    rows = measured.rows
    values = rows.reward if np.isnan(rows.score).all() else rows.score
    scored = rows.candidate & ~np.isnan(values)
    if not scored.any():
        return None
    values, (_, counts) = values[scored], np.unique(measured.owners[scored], return_counts=True)
    starts = starts_of(counts)
    return ScoreSummary(
        problems=len(counts),
        samples=float(counts.mean()),
        mean=float((np.add.reduceat(values, starts) / counts).mean()),
        best=float(np.maximum.reduceat(values, starts).mean()),
    )
