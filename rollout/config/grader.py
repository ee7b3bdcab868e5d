"""The `grader` section: how answers are judged."""

from dataclasses import dataclass

from rollout.config.fields import operational, within


@dataclass(frozen=True)
class GraderConfig:
    name: str = "math"
    min_replicas: int = operational(1)
    max_replicas: int = operational(4)

    def __post_init__(self) -> None:
        within("min_replicas", self.min_replicas, 1)
        within("max_replicas", self.max_replicas, self.min_replicas)
