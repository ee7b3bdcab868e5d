"""Samples made elsewhere become a run."""

import itertools
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rollout.base.locations import absolute
from rollout.config.run import RunConfig
from rollout.config.settings import merge
from rollout.config.strategy import MAX_N
from rollout.config.verifier import VerifierConfig
from rollout.core.outcome import Task
from rollout.errors import UsageError
from rollout.grading.graders import check_grader
from rollout.loading.load import load
from rollout.problems import in_partition
from rollout.runs.prepare import Prepared, output_folder, prepare_tasks
from rollout.runs.resolve import check_judge
from rollout.store.imported import Columns, Declared, SampleFile, Survey
from rollout.store.manifest import Manifest, as_begun, read_manifest

log = logging.getLogger("rollout")

_PROBLEM_KEYS = ("problem_column", "gold_column", "id_column", "choices_column", "choice_gold")
_KEYS = (
    *("output", "grader", "steps", "strategy.name", "strategy.select", "generator.model"),
    *("verifier.model", "verifier.aggregate", "verifier.level", "accept_edit"),
    *(f"problems.{key}" for key in (*_PROBLEM_KEYS, "decimal_mark", "limit", "partition")),
)


def prepare_import(
    path: str, columns: Columns, settings: Mapping[str, Any], declared: Declared
) -> Prepared:
    config = _config(settings)
    folder = output_folder(config)
    stored = read_manifest(folder)
    config = as_begun(config, stored)
    searched = config.strategy.name == "beam"
    file = SampleFile(path, columns, config.problems, config.steps, searched, declared)
    survey = file.survey(equal_counts=config.strategy.structure().independent == "sample")
    if survey.most > MAX_N:
        raise UsageError(f"{path}: a problem has {survey.most:,} completions, over {MAX_N:,}")
    config = replace(
        config,
        problems=replace(config.problems, path=absolute(path)),
        strategy=replace(config.strategy, n=survey.most),
        verifier=_verifier(config, survey, path),
        prompts={"solve": "{{ problem }}"},  # The file does not say how the model was asked.
    )

    manifest = Manifest.of(config, absolute(path))
    # By content, so that the file may be moved, shuffled or converted, and never edited.
    content = f"{survey.content:016x}"
    manifest = replace(manifest, fingerprint=manifest.fingerprint | {"source": content})
    if stored and stored.fingerprint.get("source") != content:
        raise UsageError(
            f"output: {folder.url} holds other samples than {path} gives, so the file was changed, "
            "is read with other options or is another one; name a new output"
        )
    records = itertools.islice(file.records(survey, config.verifier), config.problems.limit)
    tasks = (Task(p, stored=samples) for p, samples in records if in_partition(p, config.problems))
    return prepare_tasks(config, "grade", folder, manifest, tasks)


def _config(settings: Mapping[str, Any]) -> RunConfig:
    for section, value in settings.items():
        keys = [f"{section}.{key}" for key in value] if isinstance(value, dict) else [section]
        if section not in _KEYS and (other := [key for key in keys if key not in _KEYS]):
            raise UsageError(f"{other[0]}: `rollout import` takes only {', '.join(_KEYS)}")
    config = load(settings)
    check_grader(config.grader)
    check_judge(config)
    if config.strategy.name == "beam":
        return load(merge(settings, {"strategy.width": 1}))  # Any count is a multiple of this.
    if config.strategy.name not in ("best_of_n", "adaptive"):
        raise UsageError(
            "strategy.name: an import is best_of_n if its samples are independent, adaptive if "
            "sampling stopped early, and else beam"
        )
    return config


def _verifier(config: RunConfig, survey: Survey, path: str) -> VerifierConfig | None:
    """A record of how the file was scored. No model is loaded."""
    if not survey.scored:
        if config.verifier or config.strategy.select in ("weighted", "best"):
            key = "verifier" if config.verifier else f"strategy.select={config.strategy.select}"
            raise UsageError(f"{key}: {path} has no scores; name their column with --scores")
        return None
    if survey.raw:
        log.warning("the scores are taken as logits, and get a sigmoid")
    given = config.verifier or VerifierConfig()
    level = given.level or ("step" if survey.per_step else "solution")
    return replace(given, level=level, aggregate=given.aggregate or "last")
