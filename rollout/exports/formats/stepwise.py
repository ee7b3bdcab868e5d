"""Step labels, as TRL's stepwise rows. TRL casts labels to integers, so soft ones stand apart."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from typing import ClassVar

import pyarrow as pa

from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.exports.filters import Ledger
from rollout.exports.formats.format import SOLUTION_OPTIONS, ExportFormat, Pick, Row
from rollout.exports.options import ExportOptions
from rollout.store.run import Run


class StepFormat(ExportFormat):
    options: ClassVar[tuple[str, ...]] = (*SOLUTION_OPTIONS, "first_error")

    def __init__(self, run: Run, options: ExportOptions, ledger: Ledger) -> None:
        if not run.has("step_labels"):
            raise UsageError(
                f"{run.path} has no step labels, which the {options.format} format needs; make "
                f"them with: rollout run problems.path={run.path} strategy.name=shepherd ..."
            )
        super().__init__(run, options, ledger)

    @abstractmethod
    def row(self, problem: Problem, sample: Sample, count: int) -> Row:
        """With the solution's first `count` steps."""

    def chosen_by(self) -> str:
        return f"step labels from a model's rollouts (model-labelled), and {super().chosen_by()}"

    def picks(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Pick]:
        filters = self.filters
        known = filters.drop(
            filters.judged(solutions),
            "no label on its first step",
            lambda s: (s.step_labels or [None])[0] is None,
        )
        for sample in filters.distinct(filters.plain(filters.sized(known))):
            yield Pick(partial(self._labelled_part, problem, sample), (sample,))

    def _labelled_part(self, problem: Problem, sample: Sample) -> Row:
        """No step is written from the first with no label on."""
        labels = [*(sample.step_labels or ()), None]
        count = labels.index(None)
        if self.asked.first_error and False in labels[:count]:
            count, cause = labels.index(False) + 1, "after its first wrong step"
        else:
            cause = "before a step with no label"
        if count < len(sample.steps):
            self.filters.shortened[cause] += 1
        return self.row(problem, sample, count)


class Stepwise(StepFormat):
    has_steps = True
    trl_configs = ("PRMConfig",)

    def __init__(self, run: Run, options: ExportOptions, ledger: Ledger) -> None:
        super().__init__(run, options, ledger)
        self._soft = [name for name in ("values", "advantages") if run.has(f"step_{name}")]

    def columns(self) -> dict[str, pa.DataType]:
        return {
            "prompt": pa.string(),
            "completions": pa.list_(pa.string()),
            "labels": pa.list_(pa.bool_()),
            **dict.fromkeys(self._soft, pa.list_(pa.float64())),
        }

    def row(self, problem: Problem, sample: Sample, count: int) -> Row:
        row: Row = {"prompt": problem.text, "completions": sample.steps[:count]}
        for name in ("labels", *self._soft):
            row[name] = (getattr(sample, f"step_{name}") or [None] * count)[:count]
        return row
