"""Settles a new run's step rule: the user's keys, then the verifier's, then the strategy's."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from rollout.base.plugins import is_plugin
from rollout.config.build import build
from rollout.config.run import RunConfig
from rollout.config.verifier import VerifierConfig
from rollout.core.steps import StepRule
from rollout.errors import UsageError
from rollout.models.resolve import settings_folder
from rollout.models.settings import read_settings
from rollout.store.run import Run

log = logging.getLogger("rollout")


def settled_steps(config: RunConfig) -> StepRule:
    """For a config whose verifier is resolved."""
    defaults = config.strategy.step_defaults()
    trained = _trained_rule(config.verifier)
    if not trained:
        return _with_defaults(config, defaults)
    if not config.strategy.needs().continuation:
        defaults = asdict(trained)
    elif "steps.reasoning" not in config.chosen:
        raise UsageError(
            f"verifier.model was trained on thinking divided by {_as_settings(trained)}, which a "
            "search cannot do to thinking that is not yet written; use strategy.name=best_of_n, or "
            "set steps.reasoning=true, and steps.min_characters to the length of a trained step"
        )
    rule = _with_defaults(config, defaults)
    if rule != trained:
        log.warning("the verifier was trained on other steps: %s", _as_settings(trained))
    return rule


def check_stored_steps(run: Run, verifier: VerifierConfig) -> None:
    """Refuse to score stored steps with a verifier that learned to read others."""
    trained = _trained_rule(verifier)
    if trained and run.has("reasoning") and run.config["steps"] != asdict(trained):
        raise UsageError(
            f"verifier.model was trained on thinking divided by {_as_settings(trained)}, and "
            f"{run.path} holds other steps; repeat the command that made it with those settings "
            "and a new output (`rollout run` keeps the samples with reuse=OLD)"
        )


def _with_defaults(config: RunConfig, defaults: Mapping[str, Any]) -> StepRule:
    unset = {key: value for key, value in defaults.items() if f"steps.{key}" not in config.chosen}
    return replace(config.steps, **unset)


def _trained_rule(verifier: VerifierConfig | None) -> StepRule | None:
    """The rule of a verifier that `rollout train` taught on steps of thinking."""
    if not verifier or verifier.engine in ("simulated", "openai") or is_plugin(verifier.engine):
        return None
    record = read_settings(settings_folder(verifier)).get("rollout") or {}
    if "steps" not in record:
        return None
    return build(StepRule, record["steps"], "verifier.model's config.json: rollout.steps.")


def _as_settings(rule: StepRule) -> str:
    usual = asdict(StepRule())
    changed = {key: value for key, value in asdict(rule).items() if value != usual[key]}
    return " ".join(f"steps.{key}={json.dumps(value)}" for key, value in changed.items())
