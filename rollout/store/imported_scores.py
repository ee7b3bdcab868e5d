"""Whether a file's scores are probabilities or logits. A few odd values never decide that."""

from collections.abc import Iterable

from rollout.errors import UsageError

_ROUNDING = 1e-6
_LEAST_SHARE_OUTSIDE = 0.1
_MOST_SENTINELS = 3


class ScoreRange:
    def __init__(self) -> None:
        self._total = self._outside = 0
        self._examples: dict[float, str] = {}
        """The first few different scores outside 0 to 1, and where each stands."""

    @property
    def is_exceeded(self) -> bool:
        return self._outside > 0

    def add(self, scores: Iterable[float], where: str) -> None:
        for score in scores:
            self._total += 1
            if not -_ROUNDING <= score <= 1 + _ROUNDING:
                self._outside += 1
                if len(self._examples) <= _MOST_SENTINELS:
                    self._examples.setdefault(score, where)

    def holds_logits(self) -> bool:
        """Raises `UsageError` if those outside 0 to 1 may be marks for a score that is missing."""
        if not self.is_exceeded:
            return False
        are_common = self._outside >= _LEAST_SHARE_OUTSIDE * self._total
        fractions = sum(not score.is_integer() for score in self._examples)
        are_varied = len(self._examples) > (1 if fractions else _MOST_SENTINELS)
        if are_common and are_varied:
            return True
        score, where = next(iter(self._examples.items()))
        raise UsageError(
            f"{where}: {self._outside:,} of the file's {self._total:,} scores, such as {score!r} "
            f"here, lie outside 0 to 1; add --missing-score={score!r} if that stands for no score, "
            "or --logits if all the scores need a sigmoid"
        )
