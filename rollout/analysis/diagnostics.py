"""How far the verifier, the reviser and the reasoning can be trusted. Only verdicts count."""

from dataclasses import dataclass

import numpy as np

from rollout.analysis.rows import RIGHT, UNKNOWN, WRONG, Array, MeasuredRun, starts_of

_BANDS = 10


@dataclass(frozen=True)
class Share:
    count: int
    of: int
    rate: float | None

    @classmethod
    def among(cls, hits: Array, eligible: Array) -> "Share":
        count, total = int((hits & eligible).sum()), int(eligible.sum())
        return cls(count, total, count / total if total else None)


@dataclass(frozen=True)
class Band:
    """The samples whose scores are in one tenth of the range."""

    samples: int
    score: float
    accuracy: float


@dataclass(frozen=True)
class VerifierQuality:
    samples: int
    auc: float | None
    within_problem_auc: float | None
    """The mean over problems that have both right and wrong samples. Selection depends on this."""
    calibration_error: float
    calibration: list[Band]


@dataclass(frozen=True)
class Revisions:
    right_to_wrong: Share
    wrong_to_right: Share


def verifier_quality(measured: MeasuredRun) -> VerifierQuality | None:
    rows = measured.rows
    used = rows.candidate & ~np.isnan(rows.score) & (rows.label != UNKNOWN)
    if not used.any():
        return None
    scores, right = rows.score[used], rows.label[used] == RIGHT
    band = np.minimum(scores * _BANDS, _BANDS - 1).astype(int)
    totals = zip(*(np.bincount(band, values) for values in (None, scores, right)), strict=True)
    bands = [Band(int(n), float(score / n), float(hits / n)) for n, score, hits in totals if n]
    return VerifierQuality(
        samples=len(scores),
        auc=_auc(scores, right, np.zeros(len(scores), int)),
        within_problem_auc=_auc(scores, right, measured.owners[used]),
        calibration_error=sum(b.samples * abs(b.score - b.accuracy) for b in bands) / len(scores),
        calibration=bands,
    )


def revisions(measured: MeasuredRun) -> Revisions | None:
    before, after = measured.rows.revised_from, measured.rows.label
    if (before == UNKNOWN).all():
        return None
    return Revisions(
        Share.among(after == WRONG, (before == RIGHT) & (after != UNKNOWN)),
        Share.among(after == RIGHT, (before == WRONG) & (after != UNKNOWN)),
    )


def trace_error(measured: MeasuredRun) -> Share | None:
    """Right answers reached through a step labelled wrong (Uesato et al., 2022)."""
    rows = measured.rows
    labelled = rows.candidate & (rows.steps_label != UNKNOWN)
    if measured.run.manifest.structure.infers_labels or not labelled.any():
        return None
    return Share.among(rows.steps_label == WRONG, labelled & (rows.label == RIGHT))


def _auc(scores: Array, right: Array, owners: Array) -> float | None:
    """The chance that a right sample outscores a wrong one of its owner. A tie is half."""
    order = np.lexsort((scores, owners))
    scores, right, owners = scores[order], right[order], owners[order]
    tie = np.cumsum((np.diff(scores, prepend=-1) != 0) | (np.diff(owners, prepend=-1) != 0)) - 1
    tied, sizes = np.bincount(tie), np.bincount(owners)
    ranks = (starts_of(tied) + (tied - 1) / 2)[tie] - starts_of(sizes)[owners]
    hits = np.bincount(owners, right)
    wins, pairs = np.bincount(owners, ranks * right) - hits * (hits - 1) / 2, hits * (sizes - hits)
    return float((wins[pairs > 0] / pairs[pairs > 0]).mean()) if pairs.any() else None
