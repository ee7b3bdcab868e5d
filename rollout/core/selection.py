"""Choosing among samples. These functions read answer groups and scores, and never the gold.

A sample with no answer cannot win against one that has one. Where none has one, as with prose, the
score alone chooses among whole replies. An unscored sample ranks below every scored one, and adds
no weight to its answer. Ties go to the earliest position.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter

from rollout.core.sample import Position, Sample


def vote(samples: Iterable[Sample]) -> Sample | None:
    """The first sample of the commonest answer (Wang et al., self-consistency)."""
    groups = _groups(samples)
    return max(groups, key=len)[0] if groups else None


def weighted_vote(samples: Iterable[Sample]) -> Sample | None:
    """The best sample of the answer whose scores have the largest sum (Li et al.; Snell et al.)."""
    samples = list(samples)
    groups = _groups(samples)
    if not groups:
        return best_score(samples)
    heaviest = max(groups, key=lambda group: (math.fsum(s.score or 0 for s in group), len(group)))
    return max(heaviest, key=_score)


def best_score(samples: Iterable[Sample]) -> Sample | None:
    """The sample with the top score (Cobbe et al., best-of-N)."""
    samples = in_order(samples)
    answered = [sample for sample in samples if sample.answer_group is not None]
    return max(answered or filter(_is_scored_reply, samples), key=_score, default=None)


METHODS: Mapping[str, Callable[[Iterable[Sample]], Sample | None]] = {
    "vote": vote,
    "weighted": weighted_vote,
    "best": best_score,
}


def ranked(samples: Iterable[Sample]) -> list[Sample]:
    """Best first, by `rank_score` where a search has set one, and otherwise by `score`."""
    return sorted(samples, key=_rank)


def keep_best(samples: Sequence[Sample], count: int) -> list[Sample]:
    """The top `count` different texts, best first. The others are marked as pruned."""
    kept: list[Sample] = []
    by_end: dict[str | None, list[Sample]] = {}  # Deep in a search, all the steps are slow to read.
    for sample in ranked(samples):
        sample.pruned = True
        if len(kept) < count:
            alike = by_end.setdefault(sample.last_step, [])
            if all(sample.steps != other.steps for other in alike):
                sample.pruned = False
                alike.append(sample)
                kept.append(sample)
    return kept


def in_order(samples: Iterable[Sample]) -> list[Sample]:
    return sorted(samples, key=attrgetter("position"))


def pass_at_k(total: int, right: int, k: int) -> float:
    """The unbiased chance that k of `total` samples hold a right one (Chen et al.)."""
    return 1 - math.comb(total - right, k) / math.comb(total, k)


def _groups(samples: Iterable[Sample]) -> list[list[Sample]]:
    groups: dict[int, list[Sample]] = {}
    for sample in in_order(samples):
        if sample.answer_group is not None:
            groups.setdefault(sample.answer_group, []).append(sample)
    return list(groups.values())


def _is_scored_reply(sample: Sample) -> bool:
    is_whole = sample.finish_reason == "stop" and not sample.special_token
    return is_whole and sample.score is not None and not sample.is_no_reply and bool(sample.text)


def _score(sample: Sample) -> float:
    return -math.inf if sample.score is None else sample.score


def _rank(sample: Sample) -> tuple[float, float, Position]:
    """Under `min`, siblings often share their worst step, and the newest must tell them apart."""
    newest = sample.last_step_score or 0.0
    value = _score(sample) if sample.rank_score is None else sample.rank_score
    return -value, -newest, sample.position
