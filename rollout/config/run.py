"""The whole configuration of a run."""

from dataclasses import dataclass, field, fields
from typing import get_args

from rollout.base.checks import within
from rollout.config.fields import bookkeeping, operational
from rollout.config.generator import GeneratorConfig
from rollout.config.grader import GraderConfig
from rollout.config.judge import JudgeConfig
from rollout.config.model import ModelConfig
from rollout.config.problems import ProblemsConfig
from rollout.config.strategy import StrategyConfig
from rollout.config.verifier import VerifierConfig
from rollout.core.steps import StepRule


@dataclass(frozen=True)
class BudgetConfig:
    """Limits on what all attempts at a run spend together, work lost to faults included."""

    tokens: int | None = operational(None)
    gpu_hours: float | None = operational(None)

    def __post_init__(self) -> None:
        within("tokens", self.tokens, 1)
        within("gpu_hours", self.gpu_hours, 0)


@dataclass(frozen=True)
class RunConfig:
    """Each section that configures a model is a *role*. Its field here is all that lists it."""

    output: str | None = operational(None)
    seed: int = 0
    reuse: str | None = operational(None)
    """An earlier run, whose samples and scores are taken where the request is the same."""
    storage_seconds: float = operational(900.0)
    """How long storage may be down before the run stops."""
    accept_edit: str | None = operational(None)
    """Names an edit of the user's own code, with which a run that the old code began goes on."""
    problems: ProblemsConfig = field(default_factory=ProblemsConfig)
    strategy: StrategyConfig = field(default_factory=StrategyConfig)
    generator: GeneratorConfig = field(default_factory=GeneratorConfig)
    completer: GeneratorConfig | None = None
    teacher: GeneratorConfig | None = None
    verifier: VerifierConfig | None = None
    judge: JudgeConfig | None = None
    grader: GraderConfig = field(default_factory=GraderConfig)
    steps: StepRule = field(default_factory=StepRule)
    prompts: dict[str, str] = field(default_factory=dict)
    """Template files by name. Resolving the config replaces them with their text."""
    budget: BudgetConfig = field(default_factory=BudgetConfig)
    chosen: frozenset[str] = bookkeeping(frozenset())
    """The dotted keys that were not left to their defaults. See `loading/stored_settings.py`."""
    abridged_keys: bool = bookkeeping(True)
    """False for a run that began with format 1. See `context/abridged_keys.py`."""

    def __post_init__(self) -> None:
        within("storage_seconds", self.storage_seconds, 0)

    @property
    def models(self) -> dict[str, ModelConfig]:
        """The model of each role that this run fills."""
        return {role: model for role in MODEL_ROLES if (model := getattr(self, role))}

    @property
    def generators(self) -> dict[str, GeneratorConfig]:
        """Those of `models` that write samples."""
        return {role: model for role in GENERATOR_ROLES if (model := getattr(self, role))}

    @property
    def needs_gold(self) -> bool:
        """Whether the strategy grades, with a grader that cannot judge by the problem alone."""
        return self.grader.needs_gold and self.strategy.needs().gold


def _sections_of_type(*kinds: type) -> tuple[str, ...]:
    return tuple(
        key.name for key in fields(RunConfig) if {key.type, *get_args(key.type)} & {*kinds}
    )


MODEL_ROLES = _sections_of_type(GeneratorConfig, VerifierConfig, JudgeConfig)
GENERATOR_ROLES = _sections_of_type(GeneratorConfig)
SECONDARY_GENERATOR_ROLES = tuple(role for role in GENERATOR_ROLES if role != "generator")
"""These take from the generator the settings that they do not give."""
