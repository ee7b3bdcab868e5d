"""Stops a run whose judge is paid and gives no verdicts. No I/O."""

from collections import Counter
from collections.abc import Sequence

from rollout.context.model_judge import TOO_LONG, UNREADABLE
from rollout.core.sample import Sample
from rollout.store.tally import Tally

MIN_PROBLEMS = 4
MIN_FAILURES = 32
MIN_LABELLED_SHARE = 0.02

_CAUSES = {
    UNREADABLE: "its replies were cut off or held no verdict; raise judge.max_tokens, or choose a "
    "judge.model that follows its prompt",
    TOO_LONG: "they do not fit its context; raise judge.context_length, or choose another "
    "judge.model",
}


class JudgeWatch:
    """Any grader's labels count, so a judge that settles only a few samples stops nothing."""

    def __init__(self, committed: Tally) -> None:
        unlabelled = committed.undecided + committed.cut_off
        self._labelled = max(committed.solutions - unlabelled, 0)
        self._failures = Counter[str]()
        self._problems = 0

    def add(self, samples: Sequence[Sample]) -> None:
        """One problem's rows."""
        failures = [note for sample in samples for note in sample.notes if note in _CAUSES]
        self._failures.update(failures)
        self._problems += bool(failures)
        self._labelled += sum(sample.verdict in ("correct", "wrong") for sample in samples)

    @property
    def tripped(self) -> str | None:
        is_sure = self._problems >= MIN_PROBLEMS and self._failures.total() >= MIN_FAILURES
        return self.complaint if is_sure else None

    @property
    def complaint(self) -> str | None:
        """The cause and the cure, if next to no sample has got a label so far."""
        failed = self._failures.total()
        if self._labelled >= MIN_LABELLED_SHARE * failed:
            return None
        [(note, _)] = self._failures.most_common(1)
        return (
            f"the judge could not grade {failed:,} samples, as {_CAUSES[note]}. Then name a new "
            "output; in `rollout run`, reuse=OLD keeps the samples"
        )
