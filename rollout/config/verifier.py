"""The `verifier` section."""

from dataclasses import dataclass, field

from rollout.base.checks import BadValue, one_of, real_line_breaks, within
from rollout.config.fields import operational
from rollout.config.model import ModelConfig
from rollout.config.simulation import SimulatedVerifierConfig


@dataclass(frozen=True)
class VerifierConfig(ModelConfig):
    format: str = "auto"
    aggregate: str | None = None
    """How step scores become one score. By default, the format's own rule."""
    level: str | None = None
    """Whether each `step` gets a score, or only the `solution`. Only `judge` offers both."""
    separator: str | None = None
    """What the model expects between steps, for the formats that leave it open."""
    prompt: str | None = None
    """The judge's template file. Resolving the config turns it into `prompt_text`."""
    prompt_text: str | None = None
    cache_gib: float | None = operational(None)
    """The bound on the transformers engine's prefix cache. By default, a share of free memory."""
    simulation: SimulatedVerifierConfig = field(default_factory=SimulatedVerifierConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("aggregate", self.aggregate, ("last", "min", "product", "mean"))
        one_of("level", self.level, ("solution", "step"))
        within("cache_gib", self.cache_gib, 0)
        if self.separator == "":
            raise BadValue("separator", "is empty")
        real_line_breaks("separator", self.separator)
        if self.prompt is not None and self.prompt_text is not None:
            raise BadValue("prompt", "set this or prompt_text, not both")
