"""`rollout score RUN` and `rollout grade RUN`: a new run from an old one's samples."""

import logging
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from rollout.config.settings import merge
from rollout.context.model_judge import TOO_LONG, UNREADABLE
from rollout.core.outcome import Stage, Task
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.grading.graders import check_grader
from rollout.loading.load import inheriting, load, restore
from rollout.runs.prepare import Prepared, output_folder, prepare_tasks
from rollout.runs.resolve import (
    HasGpus,
    assume_gpus,
    check_judge,
    check_selection,
    pinned,
    placed,
    with_judge_resolved,
)
from rollout.runs.step_rule import check_stored_steps
from rollout.runs.user_code import edited, pin_code
from rollout.store.manifest import Manifest, as_begun, read_manifest
from rollout.store.run import Run
from rollout.store.run_as_input import partial_source, records_of, with_chat
from rollout.verifiers import resolve_verifier

log = logging.getLogger("rollout")

_LABELS = [f.name for f in fields(Sample) if f.name.startswith("step_") and f.default is None]


def prepare_revisit(
    source: Run, stage: Stage, settings: Mapping[str, Any], has_gpus: HasGpus = assume_gpus
) -> Prepared:
    _check_keys(stage, settings)
    given, old = load(_over_old_grading(source, settings)), restore(source.config)
    folder = output_folder(given)
    if folder.url == source.path:
        raise UsageError("output: name a new folder; a run is never overwritten")
    stored = read_manifest(folder)
    given = as_begun(given, stored)
    problems = given.problems
    config = replace(
        old,
        output=given.output,
        budget=given.budget,
        accept_edit=given.accept_edit,
        problems=replace(old.problems, limit=problems.limit, partition=problems.partition),
        grader=given.grader,
        judge=given.judge,
        chosen=given.chosen,
    )
    if "strategy" in settings:
        config = replace(config, strategy=replace(old.strategy, select=given.strategy.select))
    if stage == "score":
        if not given.verifier:
            raise UsageError("score needs a verifier; set verifier.model")
        asked = placed(given.verifier, has_gpus)
        verifier = pinned(asked, stored.config["verifier"] if stored else None)
        verifier = resolve_verifier(verifier)
        check_stored_steps(source, verifier)
        config = replace(config, verifier=verifier)
        if old.judge and "grader" in settings:
            raise UsageError("grader: scoring keeps a judge's verdicts; use `rollout grade RUN`")
    check_judge(config)
    if stage == "grade":
        config = with_judge_resolved(config, stored.config if stored else {}, has_gpus)
    check_grader(config.grader)
    check_selection(config)

    sizes = source.manifest.parameters.items()
    kept = {role: size for role, size in sizes if role != "verifier" or stage == "grade"}
    structure = source.manifest.structure  # The user's code may since declare another.
    manifest = replace(Manifest.of(config, source.path), parameters=kept, structure=structure)
    is_edited = bool(edited(source.folder, pin_code(config, "grade")[1]))
    stale = is_edited or bool(source.manifest.differences(manifest, "grader", "judge"))
    keeps_grades = stage == "score" and bool(old.judge or (old.grader.is_costly and not stale))
    if stale and config.strategy.needs().rollouts:
        log.warning("step labels came from the old grader, so the new run has none")
    # A chat's turns are part of its hash. A run of format 1 was begun without them.
    keeps_chats = not (stored and stored.format_version == 1)
    tasks = (
        Task(
            with_chat(source, record) if keeps_chats else record.problem,
            stored=[_reset(sample, stage, stale, keeps_grades) for sample in record.samples],
        )
        for record in records_of(source, config.problems)
    )
    partial = partial_source(source, config.problems)
    prepared = prepare_tasks(config, stage, folder, manifest, tasks)
    prepared.writer.source = partial
    _check_same_source(prepared, source)
    return prepared


def _over_old_grading(source: Run, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Naming another grader, or `judge=null`, drops the old run's judge and its rubric."""
    grader, judge = source.config["grader"], source.config.get("judge")
    laid = merge({"grader": grader, "judge": judge}, settings)
    if not judge:
        return laid
    if not laid["judge"] or load(laid).grader.name not in (grader["name"], "judge"):
        return merge({"grader": {**grader, "rubric": None}}, settings)
    changes = settings.get("judge") or {}
    return laid | {"judge": inheriting(judge, changes)}


def _check_same_source(prepared: Prepared, source: Run) -> None:
    shards, todo = prepared.writer.log, prepared.todo
    if shards.count(*prepared.config.problems.share()) == todo.total - todo.remaining:
        return
    held = sum(problem.id in shards for problem, _ in source.records(["problem_id"]))
    if missing := shards.tally.problems - held:
        raise UsageError(
            f"output: {prepared.writer.folder.url} holds {missing:,} problems that {source.path} "
            "lacks, so that run has lost them or is another one; finish it, or name a new output"
        )


def _check_keys(stage: Stage, settings: Mapping[str, Any]) -> None:
    allowed = ["output", "grader", "strategy.select", "problems.limit", "problems.partition"]
    allowed += ["accept_edit"]
    allowed += ["verifier", "budget"] if stage == "score" else ["judge", "budget"]
    for section, value in settings.items():
        keys = [f"{section}.{key}" for key in value] if isinstance(value, dict) else [section]
        for key in keys:
            if section not in allowed and key not in allowed:
                raise UsageError(f"{key}: `rollout {stage} RUN` takes only {', '.join(allowed)}")


def _reset(sample: Sample, stage: Stage, stale_labels: bool, keeps_grade: bool) -> Sample:
    """Forget what is about to be measured again, or would be taken for the new measurement."""
    sample.reused_tokens = sample.generated_tokens
    if not keeps_grade:
        sample.verdict = sample.reward = sample.feedback = None
        sample.judge_prompt_tokens = sample.judge_generated_tokens = None
        sample.notes = tuple(note for note in sample.notes if note not in (UNREADABLE, TOO_LONG))
    if stale_labels:
        for name in _LABELS:
            if name != "step_scores":
                setattr(sample, name, None)
    if stage == "score":
        if sample.kind == "solution":
            sample.rank_score = sample.verifier_tokens = sample.verifier_cached_tokens = None
        elif sample.rank_score is None:
            sample.rank_score = sample.score  # What the search went by.
        sample.score = sample.score_status = sample.step_scores = None
    return sample
