"""Step labels, as TRL's stepwise rows. TRL casts labels to integers, so soft ones stand apart."""

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import pyarrow as pa

from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.exports.formats.format import SOLUTION_OPTIONS, ExportFormat, Row
from rollout.exports.options import ExportOptions
from rollout.store.run import Run


class StepFormat(ExportFormat):
    options: ClassVar[tuple[str, ...]] = (*SOLUTION_OPTIONS, "first_error")

    def __init__(self, run: Run, options: ExportOptions) -> None:
        if not run.has("step_labels"):
            raise UsageError(
                f"{run.path} has no step labels, which the {options.format} format needs; make "
                f"them with: rollout run problems.path={run.path} strategy.name=shepherd ..."
            )
        super().__init__(run, options)

    def labelled(self, solutions: Iterable[Sample]) -> Iterator[tuple[Sample, int]]:
        """Each solution, with how many of its steps to write: none from the first unknown on."""
        filters = self.filters
        known = filters.drop(
            filters.judged(solutions),
            "no label on its first step",
            lambda s: (s.step_labels or [None])[0] is None,
        )
        for sample in filters.capped(filters.distinct(filters.plain(filters.sized(known)))):
            labels = [*(sample.step_labels or ()), None]
            count = labels.index(None)
            if self.asked.first_error and False in labels[:count]:
                count, cause = labels.index(False) + 1, "after its first wrong step"
            else:
                cause = "before a step with no label"
            if count < len(sample.steps):
                filters.shortened[cause] += 1
            yield sample, count


class Stepwise(StepFormat):
    has_steps = True
    trl_configs = ("PRMConfig",)

    def __init__(self, run: Run, options: ExportOptions) -> None:
        super().__init__(run, options)
        self._soft = [name for name in ("values", "advantages") if run.has(f"step_{name}")]

    def columns(self) -> dict[str, pa.DataType]:
        return {
            "prompt": pa.string(),
            "completions": pa.list_(pa.string()),
            "labels": pa.list_(pa.bool_()),
            **dict.fromkeys(self._soft, pa.list_(pa.float64())),
        }

    def rows(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Row]:
        for sample, count in self.labelled(solutions):
            row: Row = {"prompt": problem.text, "completions": sample.steps[:count]}
            for name in ("labels", *self._soft):
                row[name] = (getattr(sample, f"step_{name}") or [None] * count)[:count]
            yield row
