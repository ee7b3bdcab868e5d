"""Independent samples, for a vote, a weighted vote or the top score to choose from."""

from rollout.config.strategy import StrategyConfig
from rollout.context.context import Context
from rollout.core.sample import Sample


async def best_of_n(ctx: Context, cfg: StrategyConfig) -> list[Sample]:
    return await ctx.sample(cfg.n)
