"""The `judge` section: the model that gives verdicts."""

from dataclasses import dataclass

from rollout.config.generator import GeneratorConfig


@dataclass(frozen=True)
class JudgeConfig(GeneratorConfig):
    """It takes nothing from the generator, whose sampling and limits are meant for solutions."""

    temperature: float = 0.0
