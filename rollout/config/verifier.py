"""The `verifier` section."""

from dataclasses import dataclass, field

from rollout.config.fields import one_of
from rollout.config.model import ModelConfig
from rollout.config.simulation import SimulatedVerifierConfig


@dataclass(frozen=True)
class VerifierConfig(ModelConfig):
    format: str = "auto"
    aggregate: str | None = None
    """How step scores become one score. By default, the format's own rule."""
    simulation: SimulatedVerifierConfig = field(default_factory=SimulatedVerifierConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("aggregate", self.aggregate, ("last", "min", "product", "mean"))
