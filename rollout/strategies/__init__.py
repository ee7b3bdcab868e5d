"""A strategy is `async def name(ctx: Context, cfg: ItsConfig) -> list[Sample]`.

It returns the solutions to select from. The annotation of `cfg` gives the keys of the config's
`strategy` section.
"""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from rollout import plugins
from rollout.config.strategy import StrategyConfig
from rollout.errors import UsageError
from rollout.sample import Sample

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
        "compute_optimal",
    )
}


class Strategy(NamedTuple):
    function: Callable[[Any, Any], Awaitable[Sequence[Sample]]]
    config: type[StrategyConfig]


def find_strategy(name: str) -> Strategy:
    function = plugins.load("strategy.name", name, STRATEGIES)
    if inspect.iscoroutinefunction(function):
        match list(inspect.signature(function, eval_str=True).parameters.values()):
            case [_, cfg] if cfg.annotation is inspect.Parameter.empty:
                return Strategy(function, StrategyConfig)
            case [_, cfg] if StrategyConfig in getattr(cfg.annotation, "__mro__", ()):
                return Strategy(function, cfg.annotation)
    raise UsageError(f'strategy.name: "{name}" is not `async def f(ctx, cfg: StrategyConfig)`')
