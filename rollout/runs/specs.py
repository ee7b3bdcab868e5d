"""What a pool hosts. Specs travel between processes; engines are built where they run."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Literal

from rollout.config.generator import GeneratorConfig
from rollout.config.grader import GraderConfig
from rollout.config.judge import JudgeConfig
from rollout.config.model import ModelConfig
from rollout.config.run import RunConfig
from rollout.config.verifier import VerifierConfig
from rollout.core.generation import Sampling
from rollout.core.outcome import Stage
from rollout.grading.sandbox import longest_call_seconds

_PER_REQUEST = {field.name for field in fields(Sampling)} - {"logprobs"}
"""vLLM starts with a limit on log-probabilities."""
_SPARE_SECONDS = 60
_GRADERS = 4
_GRADERS_PER_REPLICA = 2


@dataclass(frozen=True)
class Spec:
    config: GeneratorConfig | VerifierConfig | GraderConfig

    @cached_property
    def kind(self) -> Literal["generator", "verifier", "grader"]:
        if isinstance(self.config, GeneratorConfig):
            return "generator"
        return "verifier" if isinstance(self.config, VerifierConfig) else "grader"

    @property
    def key(self) -> str:
        """Equal for roles that can share a pool, as two samplings of one model can."""
        return repr([item for item in vars(self.config).items() if item[0] not in _PER_REQUEST])

    @property
    def replicas(self) -> ModelConfig:
        """How many replicas there are, what each asks of Ray, and how long to wait for one."""
        if isinstance(self.config, GraderConfig):
            least, most = self.config.min_replicas, self.config.max_replicas
            stall = longest_call_seconds(self.config) + _SPARE_SECONDS
            return ModelConfig(gpus=0, min_replicas=least, max_replicas=most, stall_seconds=stall)
        return self.config

    @property
    def takes_results(self) -> bool:
        """Whether it works on what the generators wrote, so that they need not outrun it."""
        return self.kind != "generator" or isinstance(self.config, JudgeConfig)

    @cached_property
    def is_budgeted(self) -> bool:
        """Whether its tokens count against `budget.tokens`: written, or paid for at an endpoint."""
        return self.kind == "generator" or self.replicas.engine == "openai"

    @property
    def loads_weights(self) -> bool:
        return self.replicas.engine in ("vllm", "transformers")


def specs_of(config: RunConfig, stage: Stage) -> dict[str, Spec]:
    """The pools that a run needs, by role."""
    specs = {}
    if stage == "generate":
        specs = {role: Spec(model) for role, model in config.generators.items()}
    if config.verifier and stage != "grade":
        specs["verifier"] = Spec(config.verifier)
    if config.judge and stage != "score":  # Scoring again keeps the judge's verdicts.
        specs["judge"] = Spec(config.judge)
    return specs | {"grader": Spec(_sized(config.grader, specs.values()))}


def _sized(grader: GraderConfig, models: Iterable[Spec]) -> GraderConfig:
    """Each replica on a GPU makes more to grade, and brings cores that it leaves idle."""
    if grader.max_replicas is not None:
        return grader
    sizes = [spec.replicas.most_replicas for spec in models if spec.replicas.gpus]
    most = _GRADERS + _GRADERS_PER_REPLICA * (max(sizes, default=1) - 1)
    return replace(grader, max_replicas=min(max(most, grader.min_replicas), 4096))
