"""The problems of a file, a run or a sweep, as `rollout problems` prints them."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rollout.config.run import RunConfig
from rollout.config.settings import read_settings
from rollout.core.problem import Problem
from rollout.loading.load import load, restore
from rollout.problems import read_problems
from rollout.prompts import users_columns


def problems_at(path: str, arguments: Sequence[str]) -> tuple[RunConfig, Iterator[Problem]]:
    """With the config that says how they are graded. A run gives those that it has finished."""
    settings = read_settings(arguments)
    config = load(settings)
    if not os.path.isfile(path) and not path.startswith("builtin:"):
        from rollout.store.sweep_folder import stored_runs  # Slow to import, so only for a folder.

        if runs := stored_runs(path):
            run = max(runs, key=lambda run: run.status().problems_done)
            problems = (record.problem for record in run.records(["problem", "gold", "input"]))
            return restore(run.config, settings), itertools.islice(problems, config.problems.limit)
    source = replace(config.problems, path=path)
    return config, read_problems(source, config.seed, users_columns(config.prompts))
