"""Settles what a config leaves open, and refuses what cannot work, before anything starts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from rollout.config.fingerprint import fingerprint
from rollout.config.generator import GeneratorConfig
from rollout.config.model import ModelConfig
from rollout.config.run import RunConfig
from rollout.engines import continues_prefix, resolve_generator
from rollout.errors import UsageError
from rollout.grading.graders import check_grader
from rollout.models.files import on_hub
from rollout.plugins import is_plugin
from rollout.prompts import read_templates
from rollout.verifiers import resolve_verifier

Model = TypeVar("Model", bound=ModelConfig)


def resolve(config: RunConfig, stored: Mapping[str, Any]) -> RunConfig:
    """`stored` is the config in the run's manifest, whose pinned revisions a resume keeps."""
    config = replace(config, strategy=config.strategy.resolve())
    needs, name = config.strategy.needs(), config.strategy.name
    check_selection(config)
    check_grader(config.grader)
    if needs.verifier and not config.verifier:
        raise UsageError(f"strategy {name} needs a verifier; set verifier.model")
    if config.completer and not needs.rollouts:
        raise UsageError(f"completer: strategy {name} has no use for one")
    if config.teacher and not needs.teacher:
        raise UsageError(f"teacher: strategy {name} has no use for one")
    supplied = config.problems.solutions_column or config.problems.steps_column
    if supplied and not needs.rollouts and not is_plugin(name):
        raise UsageError(
            f"strategy {name} has no use for the solutions in {supplied}; see shepherd"
        )
    completer_role = "completer" if config.completer else "generator"
    if needs.parallel:
        _refuse_greedy("generator", config.generator)
    if needs.rollouts > 1:
        _refuse_greedy(completer_role, config.completer or config.generator)
    prompts = read_templates(("system", "solve", *needs.prompts), config.prompts)

    generator = resolve_generator(pinned(config.generator, stored.get("generator")))
    completer = config.completer and resolve_generator(
        pinned(config.completer, stored.get("completer")), "completer"
    )
    teacher = config.teacher and resolve_generator(
        pinned(config.teacher, stored.get("teacher")), "teacher"
    )
    verifier = config.verifier and resolve_verifier(pinned(config.verifier, stored.get("verifier")))
    for role, model, needed in (
        ("generator", generator, needs.continuation),
        (completer_role, completer or generator, needs.rollouts),
    ):
        if needed and not continues_prefix(model):
            raise UsageError(
                f"strategy {name} continues unfinished text, which this {role} cannot do; if its "
                f"endpoint is vLLM's server, set {role}.server=vllm"
            )
    config = replace(config, generator=generator, completer=completer, teacher=teacher)
    config = replace(config, verifier=verifier, prompts=prompts)
    config.strategy.check(fingerprint(config))
    return config


def check_selection(config: RunConfig) -> None:
    if config.strategy.select in ("weighted", "best") and not config.verifier:
        raise UsageError(
            f"strategy.select={config.strategy.select} needs a verifier; set verifier.model"
        )


def pinned(config: Model, stored: Mapping[str, Any] | None) -> Model:
    """A hub model may have moved on since the run began. A changed folder is a changed model."""
    if not stored or stored["model"] != config.model or config.revision:
        return config
    if stored["revision"] and on_hub(stored["model"]):
        return replace(config, revision=stored["revision"])
    return config


def _refuse_greedy(role: str, config: GeneratorConfig) -> None:
    if config.temperature == 0 or config.top_k == 1:
        key = "top_k" if config.temperature else "temperature"
        raise UsageError(
            f"{role}.{key}={getattr(config, key):g} is greedy decoding, so several samples of one "
            "prompt would all be the same; raise it, or take one sample (strategy.n=1)"
        )
