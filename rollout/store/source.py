"""A stored run as the input of a new one."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from rollout.config.problems import ProblemsConfig
from rollout.hashing import hash63
from rollout.problems import read_problems
from rollout.problems.problem import Problem, Solution
from rollout.reasoning import join_reasoning
from rollout.store.folder import Folder
from rollout.store.manifest import read_manifest
from rollout.store.run import Run
from rollout.store.schema import Record


def is_run(path: str) -> bool:
    """Whether `path` is a run's folder, and not a file, a glob or a folder of problems."""
    if path.startswith(("builtin:", "hf://", "http://", "https://")) or "*" in path:
        return False
    return read_manifest(Folder(path)) is not None


def records_of(run: Run, config: ProblemsConfig) -> Iterator[Record]:
    index, count = config.share()
    records = itertools.islice(run.records(), config.limit)
    return (record for record in records if hash63(record.problem.id) % count == index)


def input_problems(config: ProblemsConfig, seed: int) -> Iterator[Problem]:
    """The problems at `config.path`. Those of a run bring their prompt and their solutions."""
    if not config.path or not is_run(config.path):
        yield from read_problems(config, seed)
        return
    for problem, samples in records_of(Run(config.path), config):
        solutions = tuple(
            Solution(join_reasoning(sample.reasoning, sample.text), finished=not sample.cut_off)
            for sample in samples
            if sample.candidate
        )
        prompt = next((s.prompt for s in samples if s.kind != "auxiliary"), None)
        yield replace(problem, messages=prompt, solutions=solutions)
