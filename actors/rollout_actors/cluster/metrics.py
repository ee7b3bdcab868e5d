"""Publishes a run's progress through `ray.util.metrics`. Ray puts `ray_` before each name."""

from collections.abc import Callable, Mapping

from ray.util.metrics import Gauge

from rollout_actors.driver.driver import Progress
from rollout_actors.pool.stats import PoolStats

RUN_METRICS: Mapping[str, tuple[str, Callable[[Progress], float]]] = {
    "rollout_problems": ("Problems in the input", lambda run: run.total),
    "rollout_problems_done": ("Problems finished", lambda run: run.done),
    "rollout_problems_failed": ("Problems that failed", lambda run: run.failed),
    "rollout_commit_lag_seconds": ("How long finished work has waited", lambda run: run.commit_lag),
}
POOL_METRICS: Mapping[str, tuple[str, Callable[[PoolStats], float]]] = {
    "rollout_queue_depth": ("Requests that wait for a replica", lambda pool: pool.queued),
    "rollout_running_requests": ("Requests at replicas", lambda pool: pool.running),
    "rollout_ready_replicas": ("Replicas that serve", lambda pool: pool.ready),
    "rollout_starting_replicas": ("Replicas pending or loading", lambda pool: pool.starting),
    "rollout_cache_hit_ratio": ("Share of input tokens that were cached", lambda p: p.cache_hits),
    "rollout_retries": ("Requests sent again since the start", lambda pool: pool.retries),
    "rollout_replica_deaths": ("Replicas lost since the start", lambda pool: pool.deaths),
}
TOKEN_RATE = "rollout_tokens_per_second"


class Metrics:
    def __init__(self) -> None:
        self._gauges = {
            **{name: Gauge(name, text, ("run",)) for name, (text, _) in RUN_METRICS.items()},
            **{
                name: Gauge(name, text, ("run", "pool")) for name, (text, _) in POOL_METRICS.items()
            },
            TOKEN_RATE: Gauge(TOKEN_RATE, "Tokens generated or scored", ("run", "pool")),
        }

    def publish(self, run: str, progress: Progress, token_rates: Mapping[str, float]) -> None:
        for name, (_, of_run) in RUN_METRICS.items():
            self._gauges[name].set(of_run(progress), {"run": run})
        for role, pool in progress.pools.items():
            tags = {"run": run, "pool": role}
            for name, (_, of_pool) in POOL_METRICS.items():
                self._gauges[name].set(of_pool(pool), tags)
            if role != "grader":
                self._gauges[TOKEN_RATE].set(token_rates.get(role, 0.0), tags)
