"""A right and a wrong reply to one prompt, as TRL's preference rows. None is used twice."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.formats.format import ExportFormat, Row, sides


class Preference(ExportFormat):
    per_problem = 10
    trl_configs = ("DPOConfig", "RewardConfig")

    def columns(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(("prompt", "chosen", "rejected"), self.layout.type)

    def rows(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Row]:
        pairs: list[tuple[Sample, Sample]] = []
        for right, wrong in sides(self.filters.distinct(self.filters.outcomes(solutions))):
            pairs += zip(right, wrong, strict=False)
            self.filters.dropped["nothing to pair it with"] += abs(len(right) - len(wrong))
        for chosen, rejected in self.filters.capped(pairs, solutions_each=2):
            prompt = self.layout.prompt(chosen.prompt or ())
            yield {
                "prompt": prompt,
                "chosen": self.layout.completion(prompt, chosen),
                "rejected": self.layout.completion(prompt, rejected),
            }
