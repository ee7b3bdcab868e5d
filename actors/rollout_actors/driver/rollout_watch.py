"""Stops a labelling run whose rollouts do not finish, and so pay for no label. No I/O."""

from collections.abc import Sequence

from rollout.config.run import RunConfig
from rollout.core.sample import Sample
from rollout.store.tally import Tally

MIN_PROBLEMS = 4
MIN_ROLLOUTS = 32
MIN_FINISHED_SHARE = 0.02


class RolloutWatch:
    """Counts over the whole run, so a few hard problems cannot stop a run that gets labels."""

    def __init__(self, config: RunConfig, committed: Tally) -> None:
        self._role = "completer" if config.completer else "generator"
        self._rollouts, self._cut_off = committed.rollouts, committed.rollouts_cut_off
        self._problems = self._ungraded = 0

    def add(self, samples: Sequence[Sample]) -> None:
        """One problem's rows. If no rollout could start, its solutions count in their place."""
        labelled = [sample for sample in samples if sample.step_rollouts is not None]
        if not labelled:
            return
        self._problems += 1
        if rollouts := sum(_total(sample.step_rollouts) for sample in labelled):
            self._rollouts += rollouts
            self._cut_off += sum(_total(sample.step_truncated) for sample in labelled)
            self._ungraded += sum(_total(sample.step_ungraded) for sample in labelled)
        else:
            self._rollouts += len(labelled)
            self._cut_off += sum(sample.cut_off for sample in labelled)

    @property
    def tripped(self) -> str | None:
        is_sure = self._problems >= MIN_PROBLEMS and self._rollouts >= MIN_ROLLOUTS
        return self.complaint if is_sure else None

    @property
    def complaint(self) -> str | None:
        """The cause and the cure, if next to no rollout has finished so far."""
        finished = self._rollouts - self._cut_off - self._ungraded
        if finished >= MIN_FINISHED_SHARE * self._rollouts:
            return None
        if self._cut_off >= self._ungraded:
            count, fault = self._cut_off, "were cut off"
            cure = (
                f"raise {self._role}.max_tokens or {self._role}.context_length, which must hold a "
                "whole solution with its thinking"
            )
        else:
            count, fault = self._ungraded, "were empty or could not be graded"
            cure = f"check {self._role}.model, {self._role}.stop and the grader"
        return (
            f"{count:,} of {self._rollouts:,} rollouts {fault}, so steps get no labels; {cure}, "
            "and name a new output"
        )


def _total(counts: Sequence[int | None] | None) -> int:
    """Without the last step, whose one rollout is the solution itself."""
    return sum(count or 0 for count in (counts or ())[:-1])
