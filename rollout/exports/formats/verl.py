"""Prompts and golds, for reinforcement learning in verl."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from rollout.base.errors import UsageError
from rollout.base.options import flag
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.formats.format import ExportFormat, Row, pass_rate
from rollout.exports.layout import MESSAGES, Messages
from rollout.exports.options import ExportOptions
from rollout.store.run import Run

_BOXED = "HuggingFaceH4/MATH-500"
"""verl picks its reward function by this name. This one's reads the last box."""


class Verl(ExportFormat):
    options = ("data_source",)
    mixed_only = True  # A group of equal rewards gives no gradient.

    def __init__(self, run: Run, options: ExportOptions) -> None:
        if not run.has("gold"):
            raise UsageError(f"{run.path} has no gold answers, which the verl format needs")
        super().__init__(run, options)
        self.layout = Messages()

    def columns(self) -> dict[str, pa.DataType]:
        text = pa.string()
        info = {"split": text, "index": pa.int64(), "problem_id": text, "pass_rate": pa.float64()}
        return {
            "data_source": text,
            "prompt": MESSAGES,
            "ability": text,
            "reward_model": pa.struct({"style": text, "ground_truth": text}),
            "extra_info": pa.struct(info),
        }

    def schema(self) -> pa.Schema:
        return pa.schema(self.columns())

    def rows(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Row]:
        asked = Sample((), prompt=solutions[0].prompt)
        asks_for_box = any("\\boxed" in content for _, content in asked.prompt or ())
        if not self.asked.data_source and not asks_for_box:
            raise UsageError(
                f"{flag('data_source')}: the prompt asks for no \\boxed{{}} answer, "
                "so verl's reward for the default would always be 0; "
                "name the source of the reward function that suits it"
            )
        if problem.gold is not None and self.filters.distinct(self.filters.plain([asked])):
            yield {
                "data_source": self.asked.data_source or _BOXED,
                "prompt": self.layout.prompt(asked.prompt or ()),
                "ability": "math",
                "reward_model": {"style": "rule", "ground_truth": problem.gold},
                "extra_info": {"problem_id": problem.id, "pass_rate": pass_rate(solutions)},
            }

    def placed(self, row: Row, problem: Problem, split: str, index: int) -> Row:
        return row | {"extra_info": {"split": split, "index": index, **row["extra_info"]}}
