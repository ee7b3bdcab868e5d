"""Right solutions, as TRL's prompt-completion rows."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.formats.format import ExportFormat, Row


class Sft(ExportFormat):
    per_problem = 10
    trl_configs = ("SFTConfig",)

    def columns(self) -> dict[str, pa.DataType]:
        return self.turn_columns()

    def rows(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Row]:
        filters = self.filters
        right = filters.drop(solutions, "wrong", lambda sample: sample.verdict == "wrong")
        return map(
            self.turn, filters.capped(filters.distinct(filters.outcomes(right, hinted=True)))
        )
