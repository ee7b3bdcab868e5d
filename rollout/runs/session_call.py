"""The settings of one call of a session: its own, laid over the session's."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from pickle import PicklingError
from typing import Any, NamedTuple

import cloudpickle

from rollout.base.hashing import digest
from rollout.base.plugins import Inline, pinned
from rollout.config.run import MODEL_ROLES
from rollout.config.settings import Settings, merge
from rollout.loading.load import inheriting
from rollout.problems.in_memory import write_problems

_HOW_IT_IS_READ = ("format", "separator", "aggregate")


class Call(NamedTuple):
    settings: Settings
    is_temporary: bool
    """Nobody named an output, so the run is deleted when this process ends."""


@contextlib.contextmanager
def settings_for_call(session: Settings, changes: Settings, problems: Any) -> Iterator[Call]:
    """Problems that are in memory are in a file until the block ends."""
    with tempfile.TemporaryDirectory(prefix="rollout-") as scratch:
        section, identity = _problems_section(problems, Path(scratch, "problems.jsonl"))
        is_changed = bool(changes or section)
        settings = _laid_over(session, merge({"problems": section} if section else {}, changes))
        is_temporary = not settings.get("output")
        if is_temporary:
            settings["output"] = tempfile.mkdtemp(prefix="run-", dir=_temporary_runs())
        elif is_changed and not changes.get("output"):
            # The same call resumes its run, and no other call is refused for having other settings.
            name = digest(identity, repr(_described(changes)), size=6)
            settings["output"] = f"{os.fspath(settings['output']).rstrip('/')}/calls/{name}"
        yield Call(settings, is_temporary)


def _problems_section(problems: Any, file: Path) -> tuple[Settings, str]:
    """Keys of the `problems` section, and a text that is equal for equal problems."""
    if problems is None:
        return {}, ""
    if isinstance(problems, str | os.PathLike):
        problems = {"path": os.fspath(problems)}
    if type(problems) is dict and not any(isinstance(v, list) for v in problems.values()):
        return problems, repr(problems)
    return {"path": str(file)}, write_problems(problems, file)


def _laid_over(session: Settings, changes: Settings) -> Settings:
    """Keys that were set for one strategy, input or model say nothing about another."""
    kept = dict(session)
    for section, key in (("strategy", "name"), ("problems", "path")):
        old, new = _value(session, section, key), _value(changes, section, key)
        if old and new and old != new:
            del kept[section]
    laid = merge(kept, changes)
    for role in MODEL_ROLES:
        before, after = session.get(role), changes.get(role)
        if isinstance(before, dict) and isinstance(after, dict):
            if role == "verifier" and after.get("model", before.get("model")) != before.get(
                "model"
            ):
                before = {key: value for key, value in before.items() if key not in _HOW_IT_IS_READ}
            laid[role] = inheriting(before, after)
    return laid


def _described(value: Any) -> Any:
    """Equal for equal settings. The user's code counts with all that it holds at this moment."""
    if isinstance(value, Mapping):
        return sorted((key, _described(item)) for key, item in value.items())
    if not isinstance(value, Inline):
        return repr(value)
    try:
        return pinned(value, value)[1], digest(cloudpickle.dumps(value.code))
    except (TypeError, PicklingError):
        return repr(value)


def _value(settings: Settings, section: str, key: str) -> Any:
    keys = settings.get(section)
    return keys.get(key) if isinstance(keys, Mapping) else None


@functools.cache
def _temporary_runs() -> str:
    folder = tempfile.mkdtemp(prefix="rollout-runs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
