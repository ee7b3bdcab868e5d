"""The `grader` section: how answers are judged."""

from dataclasses import dataclass

from rollout.base.checks import within
from rollout.base.plugins import is_plugin
from rollout.config.fields import added, operational

_PACKAGES = ("numpy", "sympy", "mpmath")


@dataclass(frozen=True)
class GraderConfig:
    name: str = "math"
    cpu_seconds: float = 2.0
    """The CPU time that one symbolic comparison, or one call of the user's function, may take."""
    memory_mb: int = 1024
    """The memory that it may take."""
    rubric: str | None = None
    """What the judge is to go by. It may show a column of the input as `{{ column }}`."""
    program_seconds: float = added(6.0, before=6.0)
    """For `code`: how long one run of a program may compute or sleep. It may take `memory_mb`."""
    packages: tuple[str, ...] = added(_PACKAGES, before=_PACKAGES)
    """For `code`: the installed packages that programs may import, besides Python's own."""
    sandboxes: int | None = operational(None)
    """For `code`: the programs that a replica runs at once. Unset, one a core, up to four."""
    min_replicas: int = operational(1)
    max_replicas: int | None = operational(None)
    """By default 4, and 2 more for each further replica that a model on GPUs may have."""
    on_workers: bool | None = operational(None)
    """Whether replicas may run beside the models. By default, all but the user's own graders."""

    def __post_init__(self) -> None:
        within("cpu_seconds", self.cpu_seconds, 0.1, 3600)
        within("memory_mb", self.memory_mb, 64, 1_000_000)
        within("program_seconds", self.program_seconds, 0.1, 3600)
        within("sandboxes", self.sandboxes, 1)
        within("min_replicas", self.min_replicas, 1)
        within("max_replicas", self.max_replicas, self.min_replicas)

    @property
    def needs_gold(self) -> bool:
        """The others can judge by the problem alone."""
        return self.name in ("math", "choice", "exact")

    @property
    def is_costly(self) -> bool:
        """Whether a grade may take enough time or money to be worth a place in the journal."""
        return self.name not in ("math", "choice", "exact", "game24", "none", "judge")

    @property
    def may_leave_driver(self) -> bool:
        """The user's code may need files or variables that only the driver's node has."""
        return not is_plugin(self.name) if self.on_workers is None else self.on_workers
