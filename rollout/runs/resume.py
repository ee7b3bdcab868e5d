"""What `rollout run RUN` needs beyond the manifest: the latest start's settings, and its problems.

The manifest has the first start's limit, budget and replicas, and a pilot outgrows those.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from rollout.base.locations import absolute, is_local
from rollout.config.model import ModelConfig
from rollout.config.problems import ProblemsConfig
from rollout.config.run import SECONDARY_GENERATOR_ROLES, RunConfig
from rollout.config.settings import merge
from rollout.errors import UsageError
from rollout.loading.load import restore, with_added_keys
from rollout.problems import ARITHMETIC, read_problems
from rollout.store.attempts import PartialSource, RunAttempt, read_attempts
from rollout.store.folder import Folder
from rollout.store.manifest import Manifest, as_stored, check_resumable
from rollout.store.problems_copy import ProblemsCopy, is_copy
from rollout.store.run import Run
from rollout.store.run_as_input import is_run
from rollout.store.shards import ShardLog
from rollout.store.stored_records import from_stored


@dataclass(frozen=True)
class Start:
    """The latest start of a run, or of one of its partitions."""

    config: dict[str, Any]
    """Resolved, and with absolute paths."""
    problems: str | None = None
    """The name of the copy of exactly the problems that it was asked to solve."""
    source: PartialSource | None = None
    """The run that those came from, if it had more to give."""


def start_writer(
    folder: Folder,
    config: RunConfig,
    asked: RunConfig,
    copy: ProblemsCopy,
    source: PartialSource | None,
) -> Callable[[], None]:
    """`config` is `asked`, resolved. Paths are settled now: the working directory may change."""
    path = config.problems.path
    if is_copy(path) and (earlier := _read_start(folder, _name(config.problems))):
        path = earlier.config["problems"]["path"]
    elif path and path != ARITHMETIC:
        path = absolute(path)
    problems = replace(config.problems, path=path)
    config = replace(config, problems=problems, reuse=config.reuse and absolute(config.reuse))
    stored = as_stored(config)
    for name, section in vars(asked).items():
        if isinstance(section, ModelConfig):
            stored[name]["gpus"] = section.gpus  # The next machine may have what this one lacks.

    def write() -> None:
        start = Start(stored, copy.store(folder), source)
        folder.put(_name(problems), json.dumps(asdict(start), indent=2).encode() + b"\n")

    return write


def source_of_copy(folder: Folder, problems: ProblemsConfig) -> PartialSource | None:
    start = _read_start(folder, _name(problems))
    return start.source if start else None


def resumed_config(run: Run, overrides: Mapping[str, Any]) -> RunConfig:
    """The config with which a run goes on, from its folder and the user's `overrides`."""
    if run.manifest.source:
        raise UsageError(
            f"{run.path} takes its samples from {run.manifest.source}, so it resumes only by the "
            "`rollout import`, `grade` or `score` command that began it"
        )
    overrides = merge({}, overrides)
    if absolute(str(overrides.get("output", run.path))) != run.path:
        raise UsageError(f"output: {run.path} resumes in its own folder; leave this out")
    asked = restore(run.config, overrides).problems
    given = overrides.get("problems") or {}
    attempts = read_attempts(run.folder)
    last = attempts[-1] if attempts else RunAttempt(0, run.config["problems"]["partition"])
    if "partition" not in given:
        _refuse_partitioned(run, last)
        asked = replace(asked, partition=None)

    start = _start_for(run, asked, last)
    stored = merge(start.config, {"output": run.path, "problems.partition": asked.partition})
    if stored["strategy"]["name"] == "compute_optimal":
        stored["strategy"]["policy"] = None  # What it holds is among the run's settings.
    config = restore(stored, _shared_with_copies(stored, overrides))
    config = replace(config, output=run.path, chosen=config.chosen | set(run.manifest.chosen))

    problems = config.problems
    if "path" in given or (start.source and is_run(problems.path or "")):
        return config
    if start.problems and problems.limit == stored["problems"]["limit"]:
        return replace(config, problems=replace(problems, path=f"{run.path}/{start.problems}"))
    if _is_missing(problems.path):
        raise UsageError(
            f"{run.path} holds no copy of these problems, and {problems.path} is not there; "
            "name the input with problems.path"
        )
    return config


def check_reads_as_begun(config: RunConfig, folder: Folder) -> None:
    """Format 1's release read some files otherwise, and no partition may mix the two readings."""
    path = config.problems.path
    if not path or path == ARITHMETIC or is_copy(path) or is_run(path):
        return
    check_resumable(folder, Manifest.of(config))
    log = ShardLog(folder)
    problems = read_problems(replace(config.problems, limit=None, partition=None), config.seed)
    unmatched = log.count(0, 1)
    while unmatched and (problem := next(problems, None)):
        if log.content_hash(problem.id) == problem.content_hash:
            unmatched -= 1
    if unmatched:
        raise UsageError(
            f"output: {folder.url} was begun by an earlier release, and {unmatched:,} of its "
            f"problems are not what {path} gives now: this release reads more of such a file (see "
            "`rollout problems`), or the file was edited. The run still opens; to go on, name a "
            "new output (with reuse=OLD, to keep the samples that still apply)"
        )


def _name(problems: ProblemsConfig) -> str:
    index, count = problems.share()
    return f"resume/{index}-of-{count}.json"


def _read_start(folder: Folder, name: str) -> Start | None:
    data = folder.read(name)
    if data is None:
        return None
    try:
        stored = json.loads(data)
        start = from_stored(Start, stored)
        source = stored.get("source") and from_stored(PartialSource, stored["source"])
        return replace(start, config=with_added_keys(start.config), source=source)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UsageError(
            f"{folder.url}/{name} is damaged ({error}); run the command that began the run"
        ) from error


def _refuse_partitioned(run: Run, last: RunAttempt) -> None:
    _, count = ProblemsConfig(partition=last.partition).share()
    if count > 1:
        raise UsageError(
            f"{run.path} is written in {count} partitions; name one, as in "
            f"problems.partition={last.partition}, or take them all with problems.partition=null"
        )


def _start_for(run: Run, asked: ProblemsConfig, last: RunAttempt) -> Start:
    """The partition's own start, unless it has none or the run was divided anew since."""
    latest = ProblemsConfig(partition=last.partition)
    is_same_division = asked.share()[1] == latest.share()[1]
    if is_same_division and (own := _read_start(run.folder, _name(asked))):
        return own
    if other := _read_start(run.folder, _name(latest)):
        return Start(other.config)
    # Format 1 stored no starts, but its attempts show how far the limit was raised.
    if last.partition is None and last.problems > (run.config["problems"]["limit"] or 0):
        return Start(merge(run.config, {"problems.limit": last.problems}))
    return Start(run.config)


def _shared_with_copies(stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A role that has the generator's model follows it, as in a new run."""
    shared = dict(overrides)
    generator, changes = stored["generator"], overrides.get("generator")
    for role in SECONDARY_GENERATOR_ROLES:
        other = stored.get(role)
        if not other or not isinstance(changes, Mapping):
            continue
        if all(other[key] == generator[key] for key in ("model", "engine", "base_url")):
            same = {
                key: new for key, new in changes.items() if other.get(key) == generator.get(key)
            }
            shared = merge({role: same}, shared)
    return shared


def _is_missing(path: str | None) -> bool:
    """Whether a plain local path is not there. The reader reports on any other kind."""
    if not path or path == ARITHMETIC or not is_local(path) or set("*?[") & set(path):
        return False
    return not os.path.exists(absolute(path))
