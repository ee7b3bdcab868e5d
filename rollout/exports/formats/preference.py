"""A better and a worse reply to one prompt, as TRL's preference rows. None is used twice."""

from collections.abc import Iterable, Sequence
from functools import partial

import pyarrow as pa

from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.formats.format import CHAT_OPTIONS, SCORE_OPTIONS, ExportFormat, Pick, Row


class Preference(ExportFormat):
    options = (*CHAT_OPTIONS, *SCORE_OPTIONS, "min_agreement", "margin")
    selects = ("right", "best", "vote")
    sample_prefixes = ("chosen_", "rejected_")
    per_problem = 10
    trl_configs = ("DPOConfig", "RewardConfig")

    def columns(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(("prompt", "chosen", "rejected"), self.layout.type)

    def picks(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Pick]:
        for pair in self.choice.pairs(solutions):
            yield Pick(partial(self._row, *pair), pair, self.choice.rank(pair[0]))

    def _row(self, chosen: Sample, rejected: Sample) -> Row:
        prompt = self.layout.prompt(chosen.prompt or ())
        return {
            "prompt": prompt,
            "chosen": self.layout.completion(prompt, chosen),
            "rejected": self.layout.completion(prompt, rejected),
        }
