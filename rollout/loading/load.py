"""A run's config, from the user's settings or from those that a run holds."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar, get_type_hints

from rollout.base.checks import one_of
from rollout.config.build import build, without_none
from rollout.config.fields import earlier_values
from rollout.config.problems import ProblemsConfig
from rollout.config.run import SECONDARY_GENERATOR_ROLES, RunConfig
from rollout.config.self_training import METHODS, SelfTrainConfig
from rollout.config.settings import dotted_keys, merge
from rollout.config.strategy import StrategyConfig
from rollout.prompts import PromptText
from rollout.strategies import STRATEGIES, find_strategy

RunLike = TypeVar("RunLike", bound=RunConfig)

_NOT_INHERITED = {
    "model": (
        "revision",
        "weights",
        "weights_revision",
        "quantization",
        "context_length",
        "template_options",
        "reasoning_tags",
        "trust_remote_code",
    ),
    "base_url": ("api_key_env", "server"),
    "engine": (
        "engine_args",
        "base_url",
        "api_key_env",
        "server",
        "tensor_parallel",
        "quantization",
    ),
}
"""What a model does not take from another's settings, if it differs in such a key."""


def load(settings: Mapping[str, Any]) -> RunConfig:
    return load_as(RunConfig, settings)


def load_as(schema: type[RunLike], settings: Mapping[str, Any]) -> RunLike:
    """For a schema that has a run's sections."""
    settings = merge({}, settings)
    generator = settings.get("generator")
    for role in SECONDARY_GENERATOR_ROLES:
        if isinstance(generator, dict) and isinstance(settings.get(role), dict):
            settings[role] = inheriting(generator, settings[role])
    strategy = settings.get("strategy")
    name = strategy.get("name", "best_of_n") if isinstance(strategy, dict) else "best_of_n"
    config = build(
        schema,
        settings,
        "",
        {"strategy": find_strategy(name if isinstance(name, str) else str(name)).config},
    )
    chosen = frozenset(dotted_keys(settings))
    if config.grader.name == "code":
        config = _showing_calls(config, chosen)
    return dataclasses.replace(config, chosen=chosen)


def _showing_calls(config: RunLike, chosen: frozenset[str]) -> RunLike:
    """To any other grader, a row's tests are the user's own, and perhaps hidden on purpose."""
    inputs: dict[str, Any] = {
        name: dataclasses.replace(section, show_call=True)
        for name, section in vars(config).items()
        if isinstance(section, ProblemsConfig) and f"{name}.show_call" not in chosen
    }
    return dataclasses.replace(config, **inputs)


def inheriting(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """One model's settings laid over another's, less those that were meant for that one alone."""
    changed = [key for key in _NOT_INHERITED if changes.get(key, base.get(key)) != base.get(key)]
    own = {key for reason in changed for key in _NOT_INHERITED[reason]}
    return merge({key: value for key, value in base.items() if key not in own}, changes)


def restore(stored: Mapping[str, Any], overrides: Mapping[str, Any] = {}) -> RunConfig:
    """The resolved config that a run holds, with the user's nested `overrides` laid over it."""
    texts: dict[str, Any] = {"prompts": None}
    if verifier := stored["verifier"]:
        texts["verifier"] = {**verifier, "prompt_text": None}
    config = load(merge({**stored, **texts}, overrides))
    prompts = {name: PromptText(text) for name, text in stored["prompts"].items()}
    config = dataclasses.replace(
        config, prompts={**prompts, **config.prompts}, chosen=frozenset(dotted_keys(overrides))
    )
    if verifier and config.verifier and not (config.verifier.prompt or config.verifier.prompt_text):
        judged = dataclasses.replace(config.verifier, prompt_text=verifier["prompt_text"])
        return dataclasses.replace(config, verifier=judged)
    return config


def with_added_keys(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config, and each key that was added since at the value that the run had."""
    name = stored["strategy"]["name"]
    # Opening a run must not import the user's code.
    strategy = find_strategy(name).config if name in STRATEGIES else StrategyConfig
    return _with_added_keys(RunConfig, stored, {"strategy": strategy})


def _with_added_keys(
    schema: type, stored: Mapping[str, Any], hints: Mapping[str, Any] = {}
) -> dict[str, Any]:
    section = {**earlier_values(schema), **stored}
    for key, declared in {**get_type_hints(schema), **hints}.items():
        hint, optional = without_none(declared)
        is_section = dataclasses.is_dataclass(hint) and isinstance(hint, type)
        if is_section and (section.get(key) is not None or not optional):
            section[key] = _with_added_keys(hint, section.get(key) or {})
    return section


def load_self_training(settings: Mapping[str, Any]) -> SelfTrainConfig:
    method = str(settings.get("method", SelfTrainConfig.method))
    one_of("method", method, METHODS)
    return load_as(SelfTrainConfig, merge(merge({}, METHODS[method]), settings))
