"""Step labels as the text of the Math-Shepherd release (Wang et al., 2023)."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.formats.format import Row
from rollout.exports.formats.stepwise import StepFormat
from rollout.verifiers.formats.math_shepherd import TAG, numbered


class MathShepherdText(StepFormat):
    options = (*StepFormat.options, "data_source")

    def columns(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(("input", "label", "task"), pa.string())

    def rows(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Row]:
        def has_tag(sample: Sample) -> bool:
            return any(TAG.strip() in text for text in (problem.text, *sample.steps))

        clean = self.filters.drop(solutions, "holds the step tag", has_tag)
        for sample, count in self.labelled(clean):
            pairs = list(
                zip(numbered(sample.steps[:count]), sample.step_labels or (), strict=False)
            )
            signed = [f"{step} {'+' if is_good else '-'}" for step, is_good in pairs]
            yield {
                "input": problem.text + "".join(step + TAG for step, _ in pairs),
                "label": problem.text + "".join(signed),
                "task": self.asked.data_source or "rollout",
            }
