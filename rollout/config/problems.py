"""The `problems` section: what to read."""

from dataclasses import dataclass

from rollout.config.fields import BadValue, operational, within


@dataclass(frozen=True)
class ProblemsConfig:
    path: str | None = operational(None)
    limit: int | None = operational(None)
    partition: str | None = operational(None)
    """`i/k`, counted from 0: keep the problems whose id hashes to i, of the first `limit`."""
    problem_column: str | None = None
    gold_column: str | None = None
    id_column: str | None = None
    solutions_column: str | None = None
    """Solutions to label. Read only when named."""
    min_operations: int = 2
    max_operations: int = 3
    """The length of `builtin:arithmetic` problems."""

    def __post_init__(self) -> None:
        within("limit", self.limit, 1)
        within("min_operations", self.min_operations, 1, 200)
        if not self.min_operations <= self.max_operations <= 200:
            raise BadValue("max_operations", "must be from min_operations to 200")
