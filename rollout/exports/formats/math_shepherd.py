"""Step labels as the text of the Math-Shepherd release (Wang et al., 2023)."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.formats.format import Pick, Row
from rollout.exports.formats.stepwise import StepFormat
from rollout.verifiers.formats.math_shepherd import TAG, numbered


class MathShepherdText(StepFormat):
    options = (*StepFormat.options, "data_source")

    def columns(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(("input", "label", "task"), pa.string())

    def picks(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Pick]:
        def has_tag(sample: Sample) -> bool:
            return any(TAG.strip() in text for text in (problem.text, *sample.steps))

        return super().picks(problem, self.filters.drop(solutions, "holds the step tag", has_tag))

    def row(self, problem: Problem, sample: Sample, count: int) -> Row:
        pairs = list(zip(numbered(sample.steps[:count]), sample.step_labels or (), strict=False))
        signed = [f"{step} {'+' if is_good else '-'}" for step, is_good in pairs]
        return {
            "input": problem.text + "".join(step + TAG for step, _ in pairs),
            "label": problem.text + "".join(signed),
            "task": self.asked.data_source or "rollout",
        }
