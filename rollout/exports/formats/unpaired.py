"""Solutions with outcome labels, as TRL's unpaired rows, and as a verifier reads them."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.formats.format import ExportFormat, Row


class Unpaired(ExportFormat):
    has_steps = True
    trl_configs = ("KTOConfig",)

    def columns(self) -> dict[str, pa.DataType]:
        own = {"label": pa.bool_(), "problem": pa.string(), "steps": pa.list_(pa.string())}
        return self.turn_columns() | own

    def rows(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Row]:
        for sample in self.filters.capped(self.filters.distinct(self.filters.outcomes(solutions))):
            own = {"label": sample.correct, "problem": problem.text, "steps": sample.steps}
            yield self.turn(sample) | own
