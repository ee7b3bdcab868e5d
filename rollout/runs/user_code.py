"""Keeps a run to one version of the user's own strategy, grader, engines and verifier format."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rollout.base import plugins
from rollout.base.hashing import digest
from rollout.config.run import RunConfig
from rollout.core.outcome import Stage
from rollout.errors import UsageError
from rollout.store.attempts import read_attempts
from rollout.store.folder import Folder
from rollout.store.journal import has_journal
from rollout.store.manifest import read_manifest
from rollout.store.shards import shard_numbers

_NOT_IN_THE_JOURNAL = {"strategy.name", "grader.name"}
"""A grade is journalled under its code's version, so other code never gets it."""


def pin_code(config: RunConfig, stage: Stage) -> tuple[RunConfig, dict[str, str]]:
    """A config for which no process loads other code than today's, and that code's versions."""
    versions = {}
    for key, name in _plugins(config, stage):
        section, _, field = key.partition(".")
        pinned, versions[key] = plugins.pinned(key, name)
        config = replace(config, **{section: replace(getattr(config, section), **{field: pinned})})
    return config, versions


def edited(folder: Folder, versions: Mapping[str, str]) -> list[str]:
    """The keys whose code is not what the run last ran. A run of format 1 may not say."""
    manifest = read_manifest(folder)
    if not versions or not manifest:
        return []
    last = dict(manifest.code)
    for attempt in read_attempts(folder):
        last |= attempt.code
    return [key for key, version in versions.items() if last.get(key, version) != version]


def check_unedited(folder: Folder, config: RunConfig, versions: Mapping[str, str]) -> None:
    """Any edit is fine while the run holds nothing that came from the old code."""
    keys = edited(folder, versions)
    if keys and not shard_numbers(folder):
        keys = [key for key in keys if key not in _NOT_IN_THE_JOURNAL and has_journal(folder)]
    # It names this very edit, so one that is left in a recipe accepts no later one.
    token = "v" + digest(repr(sorted(versions.items())), size=4)
    if not keys or config.accept_edit == token:
        return
    anew = "name a new output (with reuse=OLD, to keep the samples that still apply)"
    if keys == ["grader.name"]:
        anew += ", or grade the finished rows again with `rollout grade OLD output=NEW`"
    raise UsageError(
        f"output: {folder.url} holds results of your code for {' and '.join(keys)}, which has "
        f"been edited since. Undo the edit, or {anew}. If the edit changes no finished result, "
        f"as when it mends a crash, go on with accept_edit={token}"
    )


def _plugins(config: RunConfig, stage: Stage) -> Iterator[tuple[str, str]]:
    names = {"grader.name": config.grader.name}
    if stage == "generate":
        names["strategy.name"] = config.strategy.name
        names |= {f"{role}.engine": model.engine for role, model in config.generators.items()}
    if config.judge and stage != "score":
        names["judge.engine"] = config.judge.engine
    if config.verifier and stage != "grade":
        names["verifier.engine"] = config.verifier.engine
        names["verifier.format"] = config.verifier.format
    return ((key, name) for key, name in names.items() if plugins.is_plugin(name))
