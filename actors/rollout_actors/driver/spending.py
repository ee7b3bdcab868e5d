"""Holds a run to its budget, across its attempts and partitions."""

from collections.abc import Iterable, Sequence

from rollout.config.run import BudgetConfig
from rollout.errors import FinalCause
from rollout.store.attempts import RunAttempt
from rollout_actors.pool.stats import PoolStats

GRACE = 0.1
"""The share by which running requests may pass a budget before they are cut short."""


class Spending:
    def __init__(self, budget: BudgetConfig, others: Sequence[RunAttempt]) -> None:
        self._budget = budget
        self.others = others
        """Earlier attempts, and those of other drivers."""
        self.limited = budget.tokens is not None or budget.gpu_hours is not None
        self._stopped_before = {attempt.stopped for attempt in others}

    def tokens_left(self, own: RunAttempt) -> int | None:
        if self._budget.tokens is None:
            return None
        return self._budget.tokens - sum(attempt.tokens for attempt in (own, *self.others))

    def spent(
        self, own: RunAttempt, finishing: Iterable[PoolStats] = (), grace: float = 0.0
    ) -> str | None:
        """Why to stop, if the budget is gone once the running requests of `finishing` end."""
        tokens = sum(attempt.tokens for attempt in (own, *self.others))
        seconds = sum(attempt.gpu_seconds for attempt in (own, *self.others))
        ahead = [pool for pool in finishing if pool.running]
        tokens += sum(round(pool.running * pool.request_tokens) for pool in ahead)
        seconds += sum(pool.gpus * pool.request_seconds for pool in ahead)
        for limit, used, unit, key in (
            (self._budget.tokens, tokens, "tokens", "tokens"),
            (self._budget.gpu_hours, seconds / 3600, "GPU-hours", "gpu_hours"),
        ):
            if limit is not None:
                cause = f"the budget of {limit:,} {unit} is spent; raise budget.{key}"
                if 0 < used >= limit * (1 + grace) or cause in self._stopped_before:
                    return FinalCause(cause)
        return None
