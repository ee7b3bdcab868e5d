"""A strategy is `async def name(ctx: Context, cfg: ItsConfig) -> list[Sample]`.

It returns the solutions to select from. The annotation of `cfg` gives the keys of the config's
`strategy` section.
"""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from rollout.base import plugins
from rollout.config.strategy import StrategyConfig
from rollout.core.sample import Sample
from rollout.errors import UsageError

STRATEGIES = {
    name: f"rollout.strategies.{name}:{name}"
    for name in (
        "best_of_n",
        "revision",
        "shepherd",
        "beam",
        "lookahead",
        "dvts",
        "tree_of_thoughts",
        "self_refine",
        "self_critique",
        "adaptive",
        "quota",
        "compute_optimal",
        "star",
        "rise",
    )
}


class Strategy(NamedTuple):
    function: Callable[[Any, Any], Awaitable[Sequence[Sample]]]
    config: type[StrategyConfig]


def find_strategy(name: str) -> Strategy:
    function = plugins.load("strategy.name", name, STRATEGIES)
    if inspect.iscoroutinefunction(function):
        hints = [p.annotation for p in inspect.signature(function).parameters.values()]
        config = hints[1] if len(hints) == 2 else None
        if isinstance(config, str):  # The other annotations may be for the type checker alone.
            unknown = StrategyConfig if config.endswith("StrategyConfig") else None
            config = function.__globals__.get(config, unknown)
        if config is inspect.Parameter.empty:
            config = StrategyConfig
        if isinstance(config, type) and issubclass(config, StrategyConfig):
            return Strategy(function, config)
    raise UsageError(f'strategy.name: "{name}" is not `async def f(ctx, cfg: StrategyConfig)`')
