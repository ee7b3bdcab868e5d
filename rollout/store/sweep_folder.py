"""A sweep's folder holds a run for each of its settings."""

from rollout.base.locations import may_be_folder
from rollout.errors import UsageError
from rollout.store.folder import Folder
from rollout.store.run import Run
from rollout.store.run_as_input import is_run

RUNS = "runs"


def stored_runs(path: str) -> list[Run]:
    """The run in this folder, or those that a sweep has begun in it, or none."""
    if is_run(path):
        return [Run(path)]
    if not may_be_folder(path):
        return []
    folder = Folder(path)
    return [Run(url) for name in folder.names(RUNS, "") if is_run(url := f"{folder.url}/{name}")]


def runs_in(path: str) -> list[Run]:
    """As `stored_runs`, but a folder with none is refused."""
    return stored_runs(path) or [Run(path)]


def one_run(path: str) -> Run:
    """For a command that takes no sweep. Given one, it names the runs to choose from."""
    runs = runs_in(path)
    if not is_run(path):
        listed = "".join(f"\n  {run.path}" for run in runs)
        raise UsageError(f"{path}: holds several runs; name one of them:{listed}")
    return runs[0]
