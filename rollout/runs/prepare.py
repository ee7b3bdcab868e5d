"""Checks a run that is to start or resume, and reads its problems."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rollout.config.fingerprint import fingerprint
from rollout.config.run import GENERATOR_ROLES, RunConfig
from rollout.config.settings import merge, read_overrides, read_settings
from rollout.core.outcome import Stage, Task
from rollout.core.problem import Problem
from rollout.errors import StorageError, UsageError
from rollout.grading.golds import end_checks
from rollout.loading.load import load
from rollout.problems import ARITHMETIC, in_partition
from rollout.problems.fields import PromptColumns
from rollout.prompts import prompt_columns
from rollout.runs.default_grader import lacks_golds, refusing_golds, without_golds
from rollout.runs.gold_check import GoldCheck
from rollout.runs.resolve import HasGpus, assume_gpus, resolve, with_prompts_resolved
from rollout.runs.resume import check_reads_as_begun, resumed_config, source_of_copy, start_writer
from rollout.runs.user_code import check_unedited, edited, pin_code
from rollout.store.attempts import PartialSource
from rollout.store.folder import Folder
from rollout.store.manifest import (
    Manifest,
    as_begun,
    check_resumable,
    read_manifest,
    warn_of_another_grader,
)
from rollout.store.problems_copy import ProblemsCopy, is_copy
from rollout.store.reuse import REUSE_NEEDS, Reuse, as_reused
from rollout.store.run import Run
from rollout.store.run_as_input import (
    inherited,
    input_problems,
    is_run,
    named_run_path,
    partial_source,
)
from rollout.store.spool import Spool
from rollout.store.writer import Writer


@dataclass(frozen=True)
class Prepared:
    """A run that has passed every check that needs no cluster. Nothing is written yet."""

    config: RunConfig
    stage: Stage
    writer: Writer
    todo: Spool
    golds: GoldCheck
    reuse: Reuse | None = None


def read_run(arguments: Sequence[str], settings: Mapping[str, Any] = {}) -> RunConfig:
    """`[RECIPE.yaml | RUN] [key=value ...]`, and then `settings`."""
    if path := named_run_path(arguments):
        return resumed_config(Run(path), merge(read_overrides(arguments[1:]), settings))
    return load_run(merge(read_settings(arguments), settings))


def load_run(settings: Mapping[str, Any]) -> RunConfig:
    return load(merge(inherited(settings), settings))


def prepare(
    config: RunConfig,
    keep: Callable[[Problem], bool] | None = None,
    has_gpus: HasGpus = assume_gpus,
    pins: Mapping[str, Any] = {},
) -> Prepared:
    """`keep` chooses among the input's problems. A new run takes the revisions in `pins`."""
    folder = output_folder(config)
    stored = read_manifest(folder)
    config = as_begun(config, stored)
    if config.reuse and not stored:
        config = as_reused(config, _earlier_run(config.reuse).manifest)
    own_prompt = not {"prompts.solve", "prompts.system"}.isdisjoint(config.chosen)
    asked = config
    config = resolve(config, stored.config if stored else pins, has_gpus, is_new=not stored)
    columns = prompt_columns(config.prompts)
    if stored and stored.format_version == 1:
        columns = {}  # Its prompts could show none.
        check_reads_as_begun(config, folder)
    source = _partial_source(config, folder)
    copy = ProblemsCopy()
    # Every partition looks at the same first problems, and so chooses the same grader.
    whole = replace(config.problems, partition=None)
    given = input_problems(whole, config.seed, own_prompt, columns)
    if not stored:
        has_no_golds, given = lacks_golds(given)
        if has_no_golds:
            config = with_prompts_resolved(without_golds(replace(config, prompts=asked.prompts)))
            config.strategy.check(fingerprint(config))
    if config.grader.name == "none" and "grader.name" not in config.chosen:
        given = refusing_golds(given)
    share = (problem for problem in given if in_partition(problem, asked.problems))
    problems = copy.recording(filter(keep, share))
    if columns:
        problems = map(PromptColumns(columns, config.problems).added_to, problems)
    tasks = map(Task, problems)
    prepared = prepare_tasks(config, "generate", folder, Manifest.of(config), tasks)
    prepared.writer.write_start = start_writer(folder, config, asked, copy, source)
    prepared.writer.source = source

    config, todo = prepared.config, prepared.todo
    if stored and not is_copy(config.problems.path):
        _check_same_input(prepared, columns)
    prepared.golds.refuse_if_none_is_gradable(todo.total)
    if config.needs_gold and prepared.golds.left_out and not todo.total:
        raise UsageError(
            f"strategy {config.strategy.name} needs gold answers, and {config.problems.path} has "
            "none; name their column with problems.gold_column"
        )
    if config.completer and todo.with_solutions == todo.total:
        config = replace(config, generator=config.completer)  # The generator need not load.
    return replace(prepared, config=config, reuse=_reuse(config, prepared.writer.manifest))


def output_folder(config: RunConfig) -> Folder:
    if not config.output:
        raise UsageError("output: not set; name a folder or an s3:// address for the run")
    folder = Folder(config.output)
    folder.check_writable()
    return folder


def prepare_tasks(
    config: RunConfig, stage: Stage, folder: Folder, manifest: Manifest, tasks: Iterable[Task]
) -> Prepared:
    golds = GoldCheck(config)
    try:
        check_resumable(folder, manifest)
        config, code = pin_code(config, stage)
        check_unedited(folder, config, code)
        writer = Writer(folder, replace(manifest, code=code))
        todo = Spool(tasks if stage == "score" else golds.checked(tasks, writer.log), writer.log)
        golds.warn()
        if todo.remaining:
            warn_of_another_grader(folder)
        return Prepared(config, stage, writer, todo, golds)
    except StorageError as error:
        raise UsageError(str(error)) from error
    finally:
        end_checks()


def _partial_source(config: RunConfig, folder: Folder) -> PartialSource | None:
    path = config.problems.path
    if is_copy(path):
        return source_of_copy(folder, config.problems)
    return partial_source(Run(path), config.problems) if path and is_run(path) else None


def _check_same_input(prepared: Prepared, columns: Collection[str]) -> None:
    """Ids may come from content, so an edited problem would otherwise stand beside its old rows."""
    problems, todo = prepared.config.problems, prepared.todo
    committed = prepared.writer.log.count(*problems.share())
    missing = committed - (todo.total - todo.remaining)
    if missing and problems.limit and problems.path != ARITHMETIC:
        whole = input_problems(replace(problems, limit=None), prepared.config.seed, False, columns)
        missing = committed - sum(problem.id in prepared.writer.log for problem in whole)
    if missing and (problems.path != ARITHMETIC or missing == committed):
        raise UsageError(
            f"output: {prepared.writer.folder.url} holds {missing:,} problems that {problems.path} "
            "lacks, so the input was edited or is another one; restore them, or name a new output "
            "(with reuse=OLD, to keep the samples that still apply)"
        )


def _reuse(config: RunConfig, manifest: Manifest) -> Reuse | None:
    if not config.reuse:
        return None
    earlier = _earlier_run(config.reuse)
    if changed := earlier.manifest.differences(manifest, *REUSE_NEEDS):
        raise UsageError(
            f"reuse: no sample of {earlier.path} can be reused, as its settings differ:\n  "
            + "\n  ".join(changed)
        )
    stale = edited(earlier.folder, manifest.code)
    if engines := [key for key in stale if key.partition(".")[0] in GENERATOR_ROLES]:
        raise UsageError(
            f"reuse: the samples of {earlier.path} cannot be reused, as your code for "
            f"{engines[0]} has been edited since; undo the edit, or set reuse=null"
        )
    return Reuse(earlier, manifest, scores=not any(key.startswith("verifier.") for key in stale))


def _earlier_run(path: str) -> Run:
    try:
        return Run(path)
    except UsageError as error:
        raise UsageError(f"reuse: {error}; name another, or set reuse=null") from error
