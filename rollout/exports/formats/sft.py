"""Good solutions, as TRL's prompt-completion rows."""

from collections.abc import Iterable, Sequence
from functools import partial

import pyarrow as pa

from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.formats.format import CHAT_OPTIONS, SCORE_OPTIONS, ExportFormat, Pick
from rollout.exports.options import SELECTIONS


class Sft(ExportFormat):
    options = (*CHAT_OPTIONS, *SCORE_OPTIONS, "min_agreement")
    selects = SELECTIONS
    per_problem = 10
    trl_configs = ("SFTConfig",)

    def columns(self) -> dict[str, pa.DataType]:
        return self.turn_columns()

    def picks(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Pick]:
        for sample in self.choice.good(solutions):
            yield Pick(partial(self.turn, sample), (sample,), self.choice.rank(sample))
