"""Settles what a config leaves open, and refuses what cannot work, before anything starts."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

from rollout.base.locations import absolute
from rollout.base.plugins import is_plugin
from rollout.config.fingerprint import fingerprint
from rollout.config.generator import GeneratorConfig
from rollout.config.judge import JudgeConfig
from rollout.config.model import ModelConfig
from rollout.config.run import RunConfig
from rollout.engines import continues_prefix, resolve_generator
from rollout.errors import UsageError
from rollout.grading.graders import check_grader, default_prompt
from rollout.models.files import on_hub
from rollout.models.resolve import vllm_needs_gpu
from rollout.prompts import read_templates
from rollout.runs.step_rule import settled_steps
from rollout.verifiers import resolve_verifier

Model = TypeVar("Model", bound=ModelConfig)
HasGpus = Callable[[], bool]
"""Whether the run can have a GPU. It may be slow, and is asked only where that matters."""


def assume_gpus() -> bool:
    return True


def resolve(
    config: RunConfig,
    stored: Mapping[str, Any],
    has_gpus: HasGpus = assume_gpus,
    is_new: bool = False,
) -> RunConfig:
    """`stored` is the config in the run's manifest, whose pinned revisions a resume keeps."""
    config = replace(config, strategy=config.strategy.resolve())
    needs, name = config.strategy.needs(), config.strategy.name
    check_selection(config)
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
    config = with_prompts_resolved(config)

    has_gpus = functools.cache(has_gpus)  # Asking may connect to a cluster, and every role asks.
    generators: dict[str, Any] = {
        role: resolve_generator(
            placed(pinned(model, stored.get(role)), has_gpus),
            role,
            _has_begun(model, stored.get(role)),
        )
        for role, model in config.generators.items()
    }
    verifier = config.verifier and resolve_verifier(
        placed(pinned(config.verifier, stored.get("verifier")), has_gpus)
    )
    for role, needed in (("generator", needs.continuation), (completer_role, needs.rollouts)):
        if needed and not continues_prefix(generators[role]):
            raise UsageError(
                f"strategy {name} continues unfinished text, which this {role} cannot do; if its "
                f"endpoint is vLLM's server, set {role}.server=vllm"
            )
    config = replace(config, **generators, verifier=verifier)
    config = with_judge_resolved(config, stored, has_gpus)
    if is_new:
        config = replace(config, steps=settled_steps(config))
    config.strategy.check(fingerprint(config))
    return config


def with_prompts_resolved(config: RunConfig) -> RunConfig:
    """The part of `resolve` that depends on the grader. It looks up no model."""
    needs, name = config.strategy.needs(), config.strategy.name
    check_grader(config.grader)
    check_judge(config)
    if needs.gold and config.grader.name == "none":
        raise UsageError(f"strategy {name} grades its samples, which grader.name=none cannot do")
    names = ("system", "solve", *needs.prompts)
    prompts = read_templates(names, config.prompts, default_prompt(config.grader))
    return replace(config, prompts=prompts)


def with_judge_resolved(
    config: RunConfig, stored: Mapping[str, Any], has_gpus: HasGpus
) -> RunConfig:
    if config.judge is None:
        return config
    before = stored.get("judge")
    asked = placed(pinned(config.judge, before), has_gpus)
    judge = resolve_generator(asked, "judge", _has_begun(config.judge, before))
    return replace(config, judge=cast(JudgeConfig, judge))


def check_judge(config: RunConfig) -> None:
    name = config.grader.name
    if not config.judge and (name == "judge" or config.grader.rubric):
        key = "grader.name=judge" if name == "judge" else "grader.rubric"
        raise UsageError(
            f"{key} needs a model; set judge.model in `rollout run`, or in `rollout grade RUN` "
            "once the samples are in a run"
        )
    if config.judge and not (name == "judge" or config.grader.needs_gold or is_plugin(name)):
        raise UsageError(
            f"judge: grader.name={name} leaves it nothing to settle; to have it grade every "
            "sample, set grader.name=judge"
        )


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


def placed(config: Model, has_gpus: HasGpus) -> Model:
    """On the CPU if there is no GPU, so that `auto` picks an engine that can run."""
    if config.engine == "auto" and config.gpus is None and vllm_needs_gpu() and not has_gpus():
        return replace(config, gpus=0)
    return config


def _has_begun(config: GeneratorConfig, stored: Mapping[str, Any] | None) -> bool:
    if not stored or not config.model:
        return False
    is_same_model = stored["model"] in (config.model, absolute(config.model))
    return is_same_model and stored["chat"] == config.chat


def _refuse_greedy(role: str, config: GeneratorConfig) -> None:
    if config.temperature == 0 or config.top_k == 1:
        key = "top_k" if config.temperature else "temperature"
        raise UsageError(
            f"{role}.{key}={getattr(config, key):g} is greedy decoding, so several samples of one "
            "prompt would all be the same; raise it, or take one sample (strategy.n=1)"
        )
