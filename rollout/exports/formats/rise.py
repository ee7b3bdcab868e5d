"""Every turn up to the first success, weighted by exp(reward / tau) (Qu et al., 2024).

Each turn is a row of its own, since later turns see an attempt without its reasoning.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial

import pyarrow as pa

from rollout.base.options import flag
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.exports.filters import Ledger
from rollout.exports.formats.format import CHAT_OPTIONS, ExportFormat, Pick, Row
from rollout.exports.options import ExportOptions
from rollout.store.run import Run

TAU = 0.4


class Rise(ExportFormat):
    options = (*CHAT_OPTIONS, "tau")
    trl_configs = ("SFTConfig",)

    def __init__(self, run: Run, options: ExportOptions, ledger: Ledger) -> None:
        if not run.manifest.structure.revises:
            name = run.config["strategy"]["name"]
            raise UsageError(
                f"{run.path} has no chains of attempts, which the rise format needs; it is a "
                f"{name} run, so use {flag('format', 'revision')}, "
                "or make one with strategy.name=rise"
            )
        super().__init__(run, options, ledger)

    def columns(self) -> dict[str, pa.DataType]:
        own = {"turn": pa.int64(), "reward": pa.float64(), "weight": pa.float64()}
        return self.turn_columns() | own

    def picks(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Pick]:
        filters, solved = self.filters, set[int]()

        def follows_success(sample: Sample) -> bool:
            chain = sample.position[0]
            if chain in solved:
                return True
            if sample.correct:
                solved.add(chain)
            return False

        turns = filters.drop(solutions, "not the best of its turn", lambda s: s.pruned)
        turns = filters.drop(turns, "after the first success", follows_success)
        for sample in filters.distinct(filters.outcomes(turns)):
            yield Pick(partial(self._row, sample), (sample,))

    def _row(self, sample: Sample) -> Row:
        reward = float(bool(sample.correct))
        earlier_turns = sample.position[1] if len(sample.position) > 1 else 0
        return self.turn(sample) | {
            "turn": earlier_turns + 1,
            "reward": reward,
            "weight": math.exp(reward / (self.asked.tau or TAU)),
        }
