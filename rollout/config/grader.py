"""The `grader` section: how answers are judged."""

from dataclasses import dataclass

from rollout.base.checks import within
from rollout.config.fields import operational


@dataclass(frozen=True)
class GraderConfig:
    name: str = "math"
    cpu_seconds: float = 2.0
    """The CPU time that one symbolic comparison, or one call of the user's function, may take."""
    memory_mb: int = 1024
    """The memory that it may take."""
    min_replicas: int = operational(1)
    max_replicas: int = operational(4)

    def __post_init__(self) -> None:
        within("cpu_seconds", self.cpu_seconds, 0.1, 3600)
        within("memory_mb", self.memory_mb, 64, 1_000_000)
        within("min_replicas", self.min_replicas, 1)
        within("max_replicas", self.max_replicas, self.min_replicas)

    @property
    def needs_gold(self) -> bool:
        """The others can judge by the problem alone."""
        return self.name in ("math", "choice", "exact")
