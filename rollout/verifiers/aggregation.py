"""How a logit becomes a score, and step scores become one. Both keep order at the extremes."""

import math
from collections.abc import Sequence

from rollout.errors import RequestError

_LARGE_LOGIT = 25.0
_SMALL_LOG = -600.0


def probability(logit: float) -> float:
    """The sigmoid. A plain one rounds every logit above 37 to 1, so the top end is slowed down.

    That moves no result by more than 1e-10.
    """
    if not math.isfinite(logit):
        raise RequestError(
            f"the verifier gave a logit of {logit}; if it overflows, set verifier.dtype=float32"
        )
    if logit > _LARGE_LOGIT:
        logit = _LARGE_LOGIT + math.log1p(logit - _LARGE_LOGIT)
    return 1 / (1 + math.exp(-logit)) if logit >= 0 else _exp(logit) / (1 + math.exp(logit))


def aggregate(rule: str, step_scores: Sequence[float]) -> float:
    """One score for at least one step: the `last`, `min`, `product` or `mean`."""
    match rule:
        case "last":
            return step_scores[-1]
        case "min":
            return min(step_scores)
        case "mean":
            return math.fsum(step_scores) / len(step_scores)
        case "product":
            if (product := math.prod(step_scores)) > math.exp(_SMALL_LOG) or 0 in step_scores:
                return product
            return _exp(math.fsum(map(math.log, step_scores)))
    raise ValueError(f"unknown aggregate {rule!r}")


def _exp(log: float) -> float:
    """Exact down to 1e-260. Below that it falls ever more slowly, and does not underflow to 0."""
    return math.exp(log if log >= _SMALL_LOG else _SMALL_LOG - math.log1p(_SMALL_LOG - log))
