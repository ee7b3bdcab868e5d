"""One run's part in a pool that several runs may use at once. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from actors.stats import PoolStats


@dataclass(eq=False)
class Lease:
    stats: PoolStats = field(default_factory=PoolStats)
    tokens: float = 0.0
    served: Counter[object] = field(default_factory=Counter)
    """How many of its requests each replica has answered."""
    paused: bool = False
    """Its running requests may finish, and no more start."""


def share_tokens(tokens: int, leases: Collection[Lease], running: Iterable[Lease]) -> None:
    """Divide a replica's new tokens among runs. `running` has the lease of each of its requests.

    An engine counts only its total, but each request in a batch gains a token at every step.
    """
    requests = Counter(running) if len(leases) > 1 else None
    weights = requests or Counter(list(leases))
    for lease, weight in weights.items():
        lease.tokens += tokens * weight / weights.total()
