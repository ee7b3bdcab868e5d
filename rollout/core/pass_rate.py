"""How often a problem's samples are right, also where the drawing stopped on a success."""

from collections.abc import Iterable, Sequence

from rollout.core.sample import Sample

STOPPED_ON = "stopped_on"
"""The note on the sample that ended a problem's drawing, by filling a quota or by its score."""


def unbiased(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Those whose share of right answers estimates the model's, whatever ended the drawing.

    The sample that ended it is last because of how it turned out, and the others could have come
    in any order. So it counts only when it is alone (Girshick, Mosteller and Savage, 1946).
    """
    return [sample for sample in samples if STOPPED_ON not in sample.notes] or samples


def pass_rate(solutions: Iterable[Sample]) -> float | None:
    """Of the candidates with a verdict. One that was cut off has failed."""
    judged = (s for s in solutions if s.correct is not None or s.verdict == "unanswered")
    counted = unbiased([sample for sample in judged if sample.candidate])
    return sum(bool(sample.correct) for sample in counted) / len(counted) if counted else None
