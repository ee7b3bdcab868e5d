"""Every use of vLLM that its public API does not promise: `vllm.v1`, and an engine's attributes.

A new release of vLLM may move any of it, so pyproject.toml caps the version.
"""

from typing import Any, NamedTuple

from rollout.serving import Occupancy


class Sizes(NamedTuple):
    """What a started engine has made of its memory."""

    context: int
    requests: int
    cache_tokens: int | None
    """As if every request had the whole context. Short ones on a windowed or hybrid model take
    more than their tokens' share."""
    block: int
    """Tokens in a block of the cache."""


def engine_config(arguments: dict[str, Any]) -> Any:
    """With the defaults of offline use. Without a context, vLLM takes far smaller ones."""
    from vllm import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext

    return AsyncEngineArgs(**arguments).create_engine_config(UsageContext.LLM_CLASS)


def context_of(config: Any) -> int:
    """The model's, until an engine starts with this config and fits it to the GPU."""
    return int(config.model_config.max_model_len)


def start(config: Any, counter: Any) -> Any:
    from vllm.v1.engine.async_llm import AsyncLLM

    return AsyncLLM.from_vllm_config(config, stat_loggers=[counter], disable_log_stats=True)


def sizes_of(llm: Any) -> Sizes:
    config = llm.vllm_config
    return Sizes(
        context_of(config),
        config.scheduler_config.max_num_seqs,
        config.cache_config.kv_cache_size_tokens or None,
        config.cache_config.block_size,
    )


def has_died(llm: Any, error: Exception) -> bool:
    from vllm.v1.engine.exceptions import EngineDeadError

    return isinstance(error, EngineDeadError) or bool(llm.errored)


def shut_down(llm: Any) -> None:
    # Its finalizer would shut down again, and fail loudly while the interpreter exits.
    shutdown, llm.shutdown = llm.shutdown, lambda: None
    shutdown()


def token_counter() -> Any:
    """A statistics logger. It hears of every step, so requests need not stream their tokens."""
    from vllm.v1.metrics.loggers import StatLoggerBase

    class TokenCounter(StatLoggerBase):  # type: ignore[misc]
        tokens = generated = 0
        occupancy = Occupancy()

        def __init__(self, vllm_config: Any, engine_index: int = 0) -> None:
            pass

        def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
            if step := iteration_stats:
                TokenCounter.tokens += step.num_prompt_tokens + step.num_generation_tokens
                TokenCounter.generated += step.num_generation_tokens
            if now := scheduler_stats:
                TokenCounter.occupancy = Occupancy(now.num_running_reqs, now.kv_cache_usage)

        def log_engine_initialized(self) -> None:
            pass

    return TokenCounter
