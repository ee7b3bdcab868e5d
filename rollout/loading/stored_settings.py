"""A stored run keeps the settings that it began with, whatever the defaults have become since.

A key is *chosen* if the user gave it, or if code has moved it off its default. A key that is chosen
neither now nor when the run began takes the run's value. Any other is compared, and may be refused.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass, replace
from typing import Any, TypeVar

from rollout.base.locations import absolute
from rollout.base.plugins import is_plugin
from rollout.config.fields import is_operational
from rollout.config.model import ModelConfig
from rollout.config.run import RunConfig
from rollout.config.strategy import StrategyConfig
from rollout.loading.load import restore
from rollout.prompts import PromptText

T = TypeVar("T")

_MEASURED = ("revision", "weights_revision")
"""Resolving finds these again, so that it notices a model whose files have changed."""


def with_choices(config: RunConfig) -> RunConfig:
    """`config` with every chosen key in `chosen`. Call it before resolving fills any in."""
    chosen = {*config.chosen, *_off_default(config, "")}
    for name, value in config.prompts.items():
        if not isinstance(value, PromptText):
            chosen.add(f"prompts.{name}")
    if config.verifier and config.verifier.prompt:
        chosen.add("verifier.prompt_text")
    if is_plugin(config.strategy.name):  # The user's own defaults are the user's choices.
        for key in fields(config.strategy):
            if key not in fields(StrategyConfig):
                chosen.add(f"strategy.{key.name}")
    return replace(config, chosen=frozenset(chosen))


def keep_settings(
    config: RunConfig,
    stored: Mapping[str, Any],
    chosen_then: Collection[str],
    within: tuple[str, ...] = ("",),
) -> RunConfig:
    """Give the keys that nobody chose their values in `stored`, the config of a manifest.

    `config` has been through `with_choices`. Only keys that start with one of `within` change.
    """
    chosen = {*config.chosen, *chosen_then}

    def is_kept(key: str) -> bool:
        is_chosen = key in chosen or any(other.startswith(f"{key}.") for other in chosen)
        return key.startswith(within) and not is_chosen

    def kept(new: T, old: Any, where: str) -> T:
        changes: dict[str, Any] = {}
        for key in _result_keys(new):
            now, then = getattr(new, key.name), getattr(old, key.name, None)
            if is_dataclass(now):
                if _is_same_kind(now, then):
                    changes[key.name] = kept(now, then, f"{where}{key.name}.")
            elif not is_dataclass(then) and is_kept(where + key.name):
                changes[key.name] = then
        return replace(new, **changes)  # type: ignore[type-var]

    if stored["strategy"]["name"] != config.strategy.name:
        stored = {**stored, "strategy": {}}  # Its code may be gone, and nothing of it applies.
    old = restore(stored)
    prompts = {name: text for name, text in old.prompts.items() if is_kept(f"prompts.{name}")}
    return replace(kept(config, old, ""), prompts=prompts | config.prompts)


def _result_keys(section: Any) -> Iterator[Field[Any]]:
    """The keys of a section that change results, less those that are settled in their own way."""
    for key in fields(section):
        is_measured = isinstance(section, ModelConfig) and key.name in _MEASURED
        is_prompts = isinstance(section, RunConfig) and key.name == "prompts"
        if not (is_operational(key) or is_measured or is_prompts):
            yield key


def _off_default(section: Any, where: str) -> Iterator[str]:
    for key in _result_keys(section):
        value = getattr(section, key.name)
        default = key.default if key.default_factory is MISSING else key.default_factory()
        if is_dataclass(value):
            yield from _off_default(value, f"{where}{key.name}.")
        elif value != default:
            yield where + key.name


def _is_same_kind(new: Any, old: Any) -> bool:
    """What suited one model or strategy says nothing about another."""
    if type(new) is not type(old):
        return False
    if isinstance(new, StrategyConfig):
        return bool(new.name == old.name)
    if isinstance(new, ModelConfig):
        return old.model in (new.model, new.model and absolute(new.model))
    return True
