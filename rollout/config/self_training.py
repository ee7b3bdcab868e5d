"""The configuration of `rollout self-train`: a run's keys, and those of the loop around it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from rollout.base.checks import BadValue, within
from rollout.config.fields import operational
from rollout.config.problems import ProblemsConfig
from rollout.config.run import BudgetConfig, RunConfig
from rollout.config.training import TrainingConfig

METHODS: Mapping[str, Mapping[str, Any]] = {
    "rest_em": {"strategy.name": "best_of_n", "strategy.n": 32},
    "star": {"strategy.name": "star", "generator.temperature": 0},
    "rise": {"strategy.name": "rise"},
}
"""Each method's defaults for the runs that it trains on."""


@dataclass(frozen=True)
class EvaluationConfig:
    n: int = 1
    """Samples of each validation problem, or for RISE chains."""
    temperature: float = 0.0
    turns: int = 5

    def __post_init__(self) -> None:
        within("n", self.n, 1, 1024)
        within("temperature", self.temperature, 0, 2)
        within("turns", self.turns, 1, 64)
        if self.n > 1 and not self.temperature:
            raise BadValue("n", "greedy samples would all be the same; set evaluation.temperature")


@dataclass(frozen=True)
class SelfTrainConfig(RunConfig):
    method: str = "rest_em"
    rounds: int = operational(3)
    patience: int = operational(1)
    """How many rounds in a row may fail to beat the best so far."""
    validation: ProblemsConfig | None = None
    holdout: float = 0.1
    """The share of the problems to validate on, unless `validation` names others."""
    per_problem: int | None = None
    tau: float | None = None
    growth: float = 1.0
    """Each round multiplies the training's steps or epochs by this."""
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        within("seed", self.seed, 0, 2**32 - 1)
        within("rounds", self.rounds, 1, 100)
        within("patience", self.patience, 1)
        within("holdout", self.holdout, 0.0001, 0.9)
        within("per_problem", self.per_problem, 0)
        within("tau", self.tau, 0.05)
        within("growth", self.growth, 1, 10)
        name = self.strategy.name
        if name != self.method and {name, self.method} & {"star", "rise"}:
            raise BadValue("strategy.name", f"{name} does not go with method={self.method}")
        if self.grader.name == "none":
            raise BadValue("grader.name", "none gives no verdicts, and self-train learns from them")
        if self.tau is not None and self.method != "rise":
            raise BadValue("tau", "is for method=rise")
        if self.validation and not self.validation.path:
            raise BadValue("validation.path", "not set; or leave the section out, and set holdout")
        for key, is_set in (
            ("reuse", self.reuse),
            ("budget", self.budget != BudgetConfig()),
            ("problems.partition", self.problems.partition),
        ):
            if is_set:
                raise BadValue(key, "is for a single run, and self-train makes many")

    @property
    def run(self) -> RunConfig:
        return RunConfig(**{key.name: getattr(self, key.name) for key in fields(RunConfig)})
