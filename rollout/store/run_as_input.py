"""A stored run as the input of a new one."""

import itertools
import logging
import os
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from rollout.base.locations import absolute, is_local, may_be_folder
from rollout.config.problems import ProblemsConfig
from rollout.core.messages import Message
from rollout.core.pass_rate import STOPPED_ON
from rollout.core.problem import Problem, Solution
from rollout.core.reasoning import join_reasoning, split_reasoning
from rollout.core.sample import Sample
from rollout.core.steps import StepRule
from rollout.problems import in_partition, read_problems
from rollout.store.attempts import PartialSource
from rollout.store.folder import Folder
from rollout.store.manifest import read_manifest
from rollout.store.problems_copy import is_copy, read_copy
from rollout.store.run import Run
from rollout.store.schema import Record


def is_run(path: str) -> bool:
    """Whether `path` is a run's folder, and not a file, a glob or a folder of problems."""
    if path.startswith("builtin:") or not may_be_folder(path):
        return False
    return read_manifest(Folder(path)) is not None


def named_run_path(arguments: Sequence[str]) -> str | None:
    """The run that a command's first argument names, if that is no recipe and no `key=value`."""
    first = arguments[0] if arguments else ""
    key, equals, _ = first.partition("=")
    if not first or (equals and "/" not in key) or first.endswith((".yaml", ".yml")):
        return None
    if is_local(first):
        return first if os.path.isdir(absolute(first)) else None
    return first if is_run(first) else None


def records_of(run: Run, config: ProblemsConfig) -> Iterator[Record]:
    records = itertools.islice(run.records(), config.limit)
    return (record for record in records if in_partition(record.problem, config))


def with_chat(run: Run, record: Record) -> Problem:
    """The record's problem, with its turns if it was given as a chat. Only its rows hold them."""
    prompt = _prompt(record.samples) or ()
    most_if_plain = 2 if "system" in run.config["prompts"] else 1
    return replace(record.problem, messages=prompt if len(prompt) > most_if_plain else None)


def _prompt(samples: Sequence[Sample]) -> tuple[Message, ...] | None:
    return next((s.prompt for s in samples if s.kind != "auxiliary"), None)


def partial_source(run: Run, config: ProblemsConfig) -> PartialSource | None:
    """Call it before reading the run, which may be finished in the meantime."""
    status = run.status()
    if status.state == "complete":
        return None
    logging.getLogger("rollout").warning(
        "%s is not complete (%s), so neither is a run made from its %d finished problems of %d",
        *(run.path, status.state, status.problems_done, status.problems_total),
    )
    wanted = min(status.problems_total, config.limit or status.problems_total)
    return PartialSource(status.state, max(wanted - status.problems_done, 0))


def inherited(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Where the input is a run, its grader and its user's changes to `steps` are the defaults."""
    problems = settings.get("problems")
    path = problems.get("path") if isinstance(problems, Mapping) else None
    if not isinstance(path, str | os.PathLike) or not is_run(os.fspath(path)):
        return {}
    manifest, usual = Run(path).manifest, asdict(StepRule())
    steps = {
        key: value
        for key, value in manifest.config["steps"].items()
        if f"steps.{key}" in manifest.chosen and value != usual.get(key)
    }
    return {"grader": manifest.config["grader"], "steps": steps}


def input_problems(
    config: ProblemsConfig,
    seed: int | None,
    own_prompt: bool = False,
    in_prompts: Collection[str] = (),
) -> Iterator[Problem]:
    """The problems at `config.path`.

    Those of a run bring their solutions and, unless the new run has its `own_prompt`, their prompt.
    """
    if config.path and is_copy(config.path):
        copy = read_copy(config.path)
        first = itertools.islice(copy, config.limit)
        yield from (problem for problem in first if in_partition(problem, config))
        deque(copy, maxlen=0)  # Its checksum is at its end.
        return
    if not config.path or not is_run(config.path):
        yield from read_problems(config, seed, in_prompts)
        return
    for problem, samples in records_of(Run(config.path), config):
        solutions = tuple(_solution(sample) for sample in samples if sample.candidate)
        yield replace(
            problem, messages=None if own_prompt else _prompt(samples), solutions=solutions
        )


def _solution(sample: Sample) -> Solution:
    """Steps that no rule made are kept, so that labels line up with the scores that they have."""
    given = sample.origin in ("supplied", "proposal") and sample.reasoning is None
    text, opened = sample.output, sample.opened
    if sample.markup and split_reasoning(text, opened) != (sample.reasoning, sample.text):
        # Only its own model's files explain its tags, and the new run may have another model.
        text, opened = join_reasoning(sample.reasoning, sample.text), False
    steps = sample.steps if given else None
    finished, stopped_on = not sample.may_be_cut_off, STOPPED_ON in sample.notes
    return Solution(text, steps, finished, opened, sample.controls, stopped_on)
