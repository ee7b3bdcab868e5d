"""The verifiers, by name. Importing this loads none of them."""

from dataclasses import replace
from pathlib import Path

from rollout.base import plugins
from rollout.config.verifier import VerifierConfig
from rollout.core.scoring import Verifier
from rollout.errors import UsageError, suggest
from rollout.verifiers.aggregation import aggregate

__all__ = ["ENGINES", "aggregate", "build_verifier", "resolve_verifier", "scores_steps"]

ENGINES = {
    "vllm": "rollout.verifiers.vllm:build",
    "transformers": "rollout.verifiers.transformers:build",
    "openai": "rollout.verifiers.openai:OpenAIVerifier",
    "simulated": "rollout.verifiers.simulated:SimulatedVerifier",
}


def resolve_verifier(config: VerifierConfig) -> VerifierConfig:
    """Settle every `auto` and default, and refuse what cannot work. It starts nothing.

    A resolved config resolves to itself.
    """
    if plugins.is_plugin(config.engine):
        plugins.load("verifier.engine", config.engine)
    elif config.engine not in (known := ("auto", *ENGINES)):
        hint = suggest(config.engine, known)
        raise UsageError(f'verifier.engine: unknown name "{config.engine}"; {hint}')
    elif config.engine == "openai":
        from rollout.verifiers.resolve import resolve_endpoint_judge

        return resolve_endpoint_judge(config)
    elif config.engine != "simulated":
        from rollout.verifiers.resolve import resolve_reward_model

        return resolve_reward_model(config)
    return replace(config, aggregate=config.aggregate or "last")


def scores_steps(config: VerifierConfig) -> bool:
    """Whether the verifier of a resolved config gives a score for each step."""
    return config.level != "solution"


def build_verifier(config: VerifierConfig, folder: Path | None = None) -> Verifier:
    """As `build_generator`."""
    build = plugins.load("verifier.engine", config.engine, ENGINES)
    verifier: Verifier = build(config, folder) if folder else build(config)
    return verifier
