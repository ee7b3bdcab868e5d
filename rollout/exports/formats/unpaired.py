"""Solutions with outcome labels, as TRL's unpaired rows, and as a verifier reads them."""

from collections.abc import Iterable, Sequence
from functools import partial

import pyarrow as pa

from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.formats.format import CHAT_OPTIONS, ExportFormat, Pick, Row


class Unpaired(ExportFormat):
    options = (*CHAT_OPTIONS, "min_agreement")
    selects = ("right", "vote")
    has_steps = True
    trl_configs = ("KTOConfig",)

    def columns(self) -> dict[str, pa.DataType]:
        own = {"label": pa.bool_(), "problem": pa.string(), "steps": pa.list_(pa.string())}
        return self.turn_columns() | own

    def picks(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Pick]:
        for sample, label in self.choice.labelled(solutions):
            yield Pick(partial(self._row, problem, sample, label), (sample,))

    def _row(self, problem: Problem, sample: Sample, label: bool) -> Row:
        return self.turn(sample) | {"label": label, "problem": problem.text, "steps": sample.steps}
