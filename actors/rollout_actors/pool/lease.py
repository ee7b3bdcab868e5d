"""One run's part in a pool that several runs may use at once. No I/O."""

from collections import Counter
from dataclasses import dataclass, field

from rollout_actors.pool.stats import PoolStats


@dataclass(eq=False)
class Lease:
    stats: PoolStats = field(default_factory=PoolStats)
    tokens: float = 0.0
    """Of its finished requests, and its part of what replicas that are gone left unfinished."""
    served: Counter[object] = field(default_factory=Counter)
    """How many of its requests each replica has answered."""
    paused: bool = False
    """Its running requests may finish, and no more start."""
    released: bool = False
