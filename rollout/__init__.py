"""Test-time compute for LLMs on a Ray cluster.

`Session`, `run`, `open`, `export` and `report` are the entry points. The other names are what a
strategy or a grader of your own needs. Each loads on first use, so importing this costs nothing.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Sequence

    from rollout.config.strategy import Bounds, Needs, StrategyConfig, Structure
    from rollout.context.context import Context
    from rollout.core.grading import Output
    from rollout.core.messages import Message
    from rollout.core.sample import Sample
    from rollout.errors import RolloutError, RunStopped, UsageError
    from rollout.exports.summary import ExportSummary
    from rollout.grading.contract import Attempt, Found, Grade, Grader
    from rollout.runs.report import WrittenReport
    from rollout.store.run import Run
    from rollout_actors.session import Session

    RunOrPath = Run | str | os.PathLike[str]

_HOMES = {
    "Attempt": "rollout.grading.contract",
    "Bounds": "rollout.config.strategy",
    "Context": "rollout.context.context",
    "Found": "rollout.grading.contract",
    "Grade": "rollout.grading.contract",
    "Grader": "rollout.grading.contract",
    "Message": "rollout.core.messages",
    "Needs": "rollout.config.strategy",
    "Output": "rollout.core.grading",
    "RolloutError": "rollout.errors",
    "Run": "rollout.store.run",
    "RunStopped": "rollout.errors",
    "Sample": "rollout.core.sample",
    "Session": "rollout_actors.session",
    "StrategyConfig": "rollout.config.strategy",
    "Structure": "rollout.config.strategy",
    "UsageError": "rollout.errors",
}
__all__ = [
    "Attempt",
    "Bounds",
    "Context",
    "Found",
    "Grade",
    "Grader",
    "Message",
    "Needs",
    "Output",
    "RolloutError",
    "Run",
    "RunStopped",
    "Sample",
    "Session",
    "StrategyConfig",
    "Structure",
    "UsageError",
    "export",
    "open",
    "report",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rollout' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def run(*arguments: str | os.PathLike[str], **settings: Any) -> "Run":
    """Start or resume a run, as `rollout run` does, and open it.

    `arguments` are a recipe and `key=value` overrides; `settings` are sections, as in
    `generator={"model": ...}`. Raises `UsageError` if nothing could start, and `RunStopped` if
    the run was cut short. Problems that failed are in the result's `failures()`.
    """
    from rollout_jobs.terminal import run_to_end

    return run_to_end([os.fspath(argument) for argument in arguments], settings)


def open(path: str | os.PathLike[str]) -> "Run":
    """A stored run, in a local folder or at an `s3://` address."""
    from rollout.store.run import Run

    return Run(path)


def export(
    run: "RunOrPath | Sequence[RunOrPath]",
    *more_runs: "RunOrPath",
    format: str,
    to: str | os.PathLike[str],
    **options: Any,
) -> "ExportSummary":
    """Write a training set, as `rollout export` does. `--per-problem 4` is `per_problem=4`."""
    from rollout.base.options import as_keywords
    from rollout.config.build import build
    from rollout.exports.export import export
    from rollout.exports.options import ExportOptions

    with as_keywords():
        asked = build(ExportOptions, _paths_for_runs({"format": format, "to": to, **options}))
        runs = [*run, *more_runs] if isinstance(run, list | tuple) else [run, *more_runs]
        return export([open(path) for path in _paths_for_runs(runs)], asked)


def report(*runs: "RunOrPath", **options: Any) -> "WrittenReport":
    """Measure runs and write their page, as `rollout report` does. `--n 2,4` is `n=[2, 4]`."""
    from rollout.base.options import as_keywords
    from rollout.config.build import build
    from rollout.runs.report import ReportOptions, write_report

    with as_keywords():
        return write_report(build(ReportOptions, _paths_for_runs({"runs": runs, **options})))


def _paths_for_runs(value: Any) -> Any:
    """So that a `Run` serves wherever a command takes a run's path."""
    from rollout.store.run import Run

    if isinstance(value, dict):
        return {key: _paths_for_runs(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_paths_for_runs(item) for item in value]
    return value.path if isinstance(value, Run) else value
