"""run.json: what a run is. It is created once, exclusively, and never changes."""

import json
import logging
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from rollout.base.plugins import is_plugin
from rollout.config.fingerprint import differences, fingerprint, identity
from rollout.config.run import MODEL_ROLES, RunConfig
from rollout.config.secrets import FREE_FORM_KEYS, without_secrets
from rollout.config.strategy import StrategyConfig, Structure
from rollout.errors import StorageError, UsageError
from rollout.grading.graders import GRADER_VERSION
from rollout.loading.load import load, with_added_keys
from rollout.loading.stored_settings import keep_settings, with_choices
from rollout.store import format_1
from rollout.store.folder import Folder
from rollout.store.stored_records import from_stored

log = logging.getLogger("rollout")

FORMAT_VERSION = 2
"""Raised by a release that adds a column or a key, so that older releases leave its runs alone."""
_NAME = "run.json"
_GRADER_VERSION_KEY = "grader.version"


@dataclass(frozen=True)
class Manifest:
    config: dict[str, Any]
    """Resolved: engines settled, revisions pinned, and prompts as text."""
    fingerprint: dict[str, Any]
    simulated: bool
    uses_gold: bool
    source: str | None = None
    """The run or file whose samples this run took over, in place of generating."""
    parameters: dict[str, int] = field(default_factory=dict)
    """The size of each role's model, where it is known."""
    chosen: list[str] = field(default_factory=list)
    """The keys that were not left to their defaults."""
    structure: Structure = field(default_factory=Structure)
    own_selection: bool = False
    """The user's strategy selects in a way that none of a report's methods stands for."""
    code: dict[str, str] = field(default_factory=dict)
    """The version of each piece of the user's code that the run began with, by its key."""
    format_version: int = FORMAT_VERSION
    rollout_version: str = field(default_factory=lambda: version("rollout"))
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    @classmethod
    def of(cls, config: RunConfig, source: str | None = None) -> "Manifest":
        return cls(
            config=as_stored(config),
            fingerprint={**fingerprint(config), _GRADER_VERSION_KEY: GRADER_VERSION}
            | ({"source": source} if source else {}),
            simulated=any(model.engine == "simulated" for model in config.models.values()),
            uses_gold=config.strategy.needs().gold,
            source=source,
            chosen=sorted(config.chosen),
            structure=config.strategy.structure(),
            own_selection=_has_own_selection(config.strategy),
        )

    @property
    def finds_answers(self) -> bool:
        """Whether its grader looks for a final answer, without which nothing can be voted on."""
        return self.config["grader"]["name"] not in ("none", "judge")

    def differences(self, new: "Manifest", *prefixes: str) -> list[str]:
        """A line for each key of the fingerprint that `new` changes, or each within `prefixes`."""
        keys = {*self.fingerprint, *new.fingerprint}
        if prefixes:
            keys = {key for key in keys if key.startswith(prefixes)}
        return differences(self._values(keys), new._values(keys))

    def identity(self, section: str) -> str:
        """What `identity` gave for a section of the config that this run was made with."""
        prefix, keys = f"{section}.", self.fingerprint.items()
        return identity({k.removeprefix(prefix): v for k, v in keys if k.startswith(prefix)})

    def _values(self, keys: set[str]) -> dict[str, Any]:
        """A fingerprint leaves out an added key at its earlier value, which a message must name."""
        everything = fingerprint(self.config) | self.fingerprint
        return {key: everything.get(key) for key in keys}


def _has_own_selection(strategy: StrategyConfig) -> bool:
    overrides_choose = type(strategy).choose is not StrategyConfig.choose
    in_chains = strategy.structure().independent == "chain"
    return is_plugin(strategy.name) and (overrides_choose or in_chains)


def as_stored(config: RunConfig) -> dict[str, Any]:
    keys = asdict(config)
    del keys["chosen"], keys["abridged_keys"]
    stored: dict[str, Any] = json.loads(json.dumps(keys, default=str))
    return stored


def as_begun(config: RunConfig, stored: Manifest | None) -> RunConfig:
    """An unresolved `config`, with the defaults that held when the run in its output began."""
    config = with_choices(config)
    if not stored:
        return config
    config = keep_settings(config, stored.config, stored.chosen)
    return replace(config, abridged_keys=stored.format_version > 1)


def read_manifest(folder: Folder) -> Manifest | None:
    data = folder.read(_NAME)
    if data is None:
        return None
    try:
        stored = json.loads(data)
        if stored["format_version"] > FORMAT_VERSION:
            raise UsageError(
                f"{folder.url} has format version {stored['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}; upgrade Rollout"
            )
        if "structure" in stored:
            stored["structure"] = from_stored(Structure, stored["structure"])
        else:
            stored["structure"] = format_1.structure(stored["config"]["strategy"])
        manifest = _without_secrets(from_stored(Manifest, stored), folder.url)
        if manifest.format_version == 1:
            manifest = replace(manifest, chosen=format_1.chosen_keys(manifest.fingerprint))
        return replace(manifest, config=with_added_keys(manifest.config))
    except (ValueError, TypeError, KeyError) as error:
        raise UsageError(f"{folder.url}/{_NAME} is not the manifest of a run: {error}") from error


def _without_secrets(manifest: Manifest, url: str) -> Manifest:
    """Format 1's release let some through. Nothing that is made from its run may repeat one."""
    config, dropped = dict(manifest.config), set[str]()
    for role in filter(config.get, MODEL_ROLES):
        for key in filter(config[role].get, FREE_FORM_KEYS):
            options, where = config[role][key], f"{role}.{key}"
            if (kept := without_secrets(options)) != options:
                _warn_of_secret(url, where)
                config[role] = {**config[role], key: kept}
                dropped |= fingerprint(options, f"{where}.").keys() - fingerprint(kept, f"{where}.")
    rest = {key: value for key, value in manifest.fingerprint.items() if key not in dropped}
    return replace(manifest, config=config, fingerprint=rest)


@cache  # A command reads a manifest several times.
def _warn_of_secret(url: str, key: str) -> None:
    log.warning(
        "%s/%s holds a secret in %s, which is ignored; do not share that file", url, _NAME, key
    )


def check_resumable(folder: Folder, manifest: Manifest) -> None:
    """Raise `UsageError` unless the folder is free, or holds this very run."""
    has_samples = bool(folder.names("samples", ""))
    stored = read_manifest(folder)
    if stored is None and has_samples:
        raise UsageError(f"output: {folder.url} holds samples but no {_NAME}; name a new folder")
    if stored and (changed := stored.differences(_graded_as(stored, manifest))):
        advice = ""
        if changed == stored.differences(manifest, "strategy.") and _draws_samples(manifest):
            advice = f"\nTo pay only for the samples that it lacks: reuse={folder.url} output=NEW"
        raise UsageError(
            f"output: {folder.url} holds a run with other settings; name a new output, "
            "or set these back to resume it:\n  " + "\n  ".join(changed) + advice
        )


def _draws_samples(manifest: Manifest) -> bool:
    return load({"strategy": manifest.config["strategy"]}).strategy.first_samples() > 0


def warn_of_another_grader(folder: Folder) -> None:
    """An old grader's faults cannot be brought back, and must not lock the user out of a run."""
    stored = read_manifest(folder)
    if stored and stored.fingerprint[_GRADER_VERSION_KEY] != GRADER_VERSION:
        log.warning(
            "%s began under another release's grader, and the rest of it gets this one; "
            "afterwards, `rollout grade RUN output=NEW` grades every row alike",
            folder.url,
        )


def _graded_as(stored: Manifest, new: Manifest) -> Manifest:
    version = {_GRADER_VERSION_KEY: stored.fingerprint[_GRADER_VERSION_KEY]}
    return replace(new, fingerprint=new.fingerprint | version)


def ensure_manifest(folder: Folder, manifest: Manifest) -> None:
    """Create the manifest, unless an equal run's is there."""
    if folder.read(_NAME) is None:
        try:
            folder.create(_NAME, json.dumps(asdict(manifest), indent=2).encode() + b"\n")
        except StorageError:
            if folder.read(_NAME) is None:
                raise
    check_resumable(folder, manifest)
