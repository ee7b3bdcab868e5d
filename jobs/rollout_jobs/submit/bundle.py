"""A command as a cluster can run it: checked, with its paths settled and its files packed."""

import contextlib
import io
import json
import os
import re
import zipfile
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollout import engines, verifiers
from rollout.base import plugins
from rollout.base.locations import absolute, is_local
from rollout.base.modules import module_files
from rollout.config.build import build
from rollout.config.run import MODEL_ROLES, RunConfig
from rollout.config.settings import merge, read_overrides, read_settings, split_recipe
from rollout.config.training import TrainConfig
from rollout.errors import RolloutError, UsageError
from rollout.grading.graders import check_grader_form
from rollout.loading.load import load, load_self_training
from rollout.models.files import on_hub
from rollout.problems.files import find_files
from rollout.store.run import Run
from rollout.store.run_as_input import is_run, named_run_path
from rollout.store.sweep_folder import stored_runs
from rollout.training.splits import find_export
from rollout.verifiers.formats import find_format
from rollout_jobs.commands import parse

MAX_BYTES = 64 << 20
"""Every node downloads the bundle, and Ray's dashboard takes no upload beyond 100 MiB."""

_ELSEWHERE = "_elsewhere"
_PATH_OPTIONS = ("pilot", "larger", "to", "html", "svg")
_ROLE = "|".join(MODEL_ROLES)
_FOLDER_KEYS = re.compile(rf"output|reuse|(({_ROLE})\.)?weights")
_MODEL_KEYS = re.compile(rf"(({_ROLE})\.)?model")
_FILE_KEYS = re.compile(r"prompts\..+|verifier\.prompt|strategy\.policy")
_PLUGIN_KEYS = re.compile(r"(strategy|grader)\.name|\w+\.engine|verifier\.format")
_SECRET_IN_URL = re.compile(r"\w+://[^/\s]*:[^/\s]*@|https?://([^/\s]*@|\S*\?)")


@dataclass(frozen=True)
class Bundle:
    command: list[str]
    archive: bytes | None
    """A zip of the job's working directory. The same files give the same bytes."""
    writes: str | None
    """The run, and the partition of it, that the command adds to."""


def bundle(command: Sequence[str]) -> Bundle:
    """Raises `UsageError` for all that can be known to be wrong without the cluster."""
    if not command or command[0] == "submit":
        raise UsageError("submit needs a command, as in: rollout submit run RECIPE.yaml")
    options = parse(command)
    arguments = getattr(options, "settings", [])
    resumed = named_run_path(arguments) if command[0] in ("run", "plan") else None
    settings = read_overrides(arguments[1:]) if resumed else read_settings(arguments)
    values = dict(_leaves(settings))
    _refuse_secrets([*command, *values.values()])
    config = _of_resume(resumed, settings) if resumed else _checked(command[0], settings)

    files = _Files()
    words = [command[0], *(word for word in command[1:] if word not in arguments)]
    words = _with_paths(words, options, files)
    recipe, overrides = (None, arguments[1:]) if resumed else split_recipe(arguments)
    placed = {key: _placed(key, value, config, files) for key, value in values.items()}
    moved = {key: path for key, path in placed.items() if path != values[key]}
    words += [absolute(resumed)] if resumed else []
    words += [files.file("the recipe", recipe)] if recipe else []
    words += [word for word in overrides if word.partition("=")[0] not in moved]
    words += [_override(key, path) for key, path in moved.items()]

    named = [*values.items(), *_leaves(_stored_config(command[0], resumed, options))]
    modules = [name for key, name in named if _PLUGIN_KEYS.fullmatch(key) and ":" in name]
    files.found |= module_files(name.partition(":")[0] for name in modules)
    writes = absolute(options.to) if command[0] == "export" else None
    if config.output and command[0] != "plan":
        index, count = config.problems.share()
        writes = absolute(config.output) + (f" (partition {index}/{count})" if count > 1 else "")
    return Bundle(words, files.archive(), writes)


def _checked(name: str, settings: Mapping[str, Any]) -> RunConfig:
    """The command's settings as a run's. A training shares only its output with one."""
    if name == "train":
        return RunConfig(output=build(TrainConfig, settings).output)
    implied = {"strategy.name": "compute_optimal"} if name == "sweep" else {}
    read = load_self_training if name == "self-train" else load
    config = read(merge(merge({}, implied), settings))
    _check_names(config)
    return config


def _of_resume(run: str, overrides: Mapping[str, Any]) -> RunConfig:
    """Where a resume writes. Its other keys depend on the run, so the job checks them."""
    partition = dict(_leaves(overrides)).get("problems.partition")
    return load({"output": run, "problems.partition": partition})


class _Files:
    """Each method takes a path as the user gave it, and gives the path that the job is to use."""

    def __init__(self) -> None:
        self.found: dict[str, Path] = {}

    def file(self, key: str, url: str) -> str:
        if not _is_ours(url):
            return url
        if os.path.isfile(absolute(url)):
            return self._add(url, [absolute(url)])
        return _on_cluster(url, f"{key}: {url}: no such file")

    def rows(self, key: str, url: str) -> str:
        """A file, a folder or a glob of rows, or else a run, which stays where it is."""
        if not _is_ours(url) or url.startswith("builtin:"):
            return url
        if is_run(url):
            return absolute(url)
        try:
            return self._add(url, [file.path for file in find_files(url)])
        except OSError as error:
            cause = "no such file or folder" if isinstance(error, FileNotFoundError) else error
            return _on_cluster(url, f"{key}: {url}: {cause}")

    def data(self, key: str, url: str) -> str:
        """As `rows`, but an export goes with its card and its validation file."""
        if (
            not _is_ours(url)
            or not os.path.exists(absolute(url))
            or not (export := find_export(url))
        ):
            return self.rows(key, url)
        names = [
            name for name in (export.card, *export.files.values()) if export.folder.exists(name)
        ]
        return self._add(url, [f"{export.folder.url}/{name}" for name in names])

    def archive(self) -> bytes | None:
        if not self.found:
            return None
        buffer = io.BytesIO()
        try:
            sizes = {path: path.stat().st_size for path in self.found.values()}
            if (total := sum(sizes.values())) > MAX_BYTES:
                raise UsageError(
                    f"the job's files take {total / 2**20:,.1f} MiB, and submit ships at most "
                    f"{MAX_BYTES >> 20} MiB; copy the input to a bucket and name it as s3://... "
                    f"(the largest is {max(sizes, key=sizes.__getitem__)})"
                )
            with zipfile.ZipFile(buffer, "w") as archive:
                for name, path in sorted(self.found.items()):
                    entry = zipfile.ZipInfo(name)  # With no date.
                    archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
        except OSError as error:
            raise UsageError(f"{error.filename}: cannot be read: {error.strerror}") from error
        return buffer.getvalue()

    def _add(self, url: str, paths: list[str]) -> str:
        """What lies in the working directory keeps its name."""
        whole, here = Path(absolute(url)), Path.cwd()
        base, prefix = (here, "") if whole.is_relative_to(here) else (whole.anchor, _ELSEWHERE)
        for path in map(Path, paths):
            self.found[Path(prefix, path.relative_to(base)).as_posix()] = path
        return Path(prefix, whole.relative_to(base)).as_posix()


def _is_ours(url: str) -> bool:
    """`file://` names a path on the cluster, such as a large input on a shared file system."""
    return is_local(url) and not url.startswith("file://")


def _on_cluster(url: str, fault: str) -> str:
    """An absolute path that is not here may be there."""
    if not os.path.isabs(url):
        raise UsageError(fault)
    return url


def _placed(key: str, value: str, config: RunConfig, files: _Files) -> str:
    if key in ("problems.path", "validation.path", "validation"):
        return files.rows(key, value)
    if key == "data":
        return files.data(key, value)
    if _FILE_KEYS.fullmatch(key):
        return files.file(key, value)
    is_users = key.startswith("strategy.") and plugins.is_plugin(config.strategy.name)
    if is_users and not value.startswith(("/", "..")) and os.path.isfile(value):
        files.file(key, value)  # The value stays as it is, since the fingerprint covers it.
    if _FOLDER_KEYS.fullmatch(key) or (_MODEL_KEYS.fullmatch(key) and not on_hub(value)):
        return absolute(value)
    return value


def _with_paths(words: list[str], options: Namespace, files: _Files) -> list[str]:
    """The command's own arguments. Of two equal options, the later one counts."""
    if path := getattr(options, "path", None):
        is_stored = _is_ours(path) and not path.startswith("builtin:") and stored_runs(path)
        words[words.index(path, 1)] = absolute(path) if is_stored else files.rows(words[0], path)
    for run in getattr(options, "runs", []):
        words[words.index(run, 1)] = absolute(run)
    for path in getattr(options, "exclude", None) or ():
        shipped = files.rows("--exclude", path)
        typed = {path: shipped, f"--exclude={path}": f"--exclude={shipped}"}
        words[1:] = [typed.get(word, word) for word in words[1:]]
    if path := getattr(options, "revise_prompt", None):
        words.append(f"--revise-prompt={files.file('--revise-prompt', path)}")
    if (model := getattr(options, "model", None)) and not on_hub(model):
        words.append(f"--model={absolute(model)}")
    for name in _PATH_OPTIONS:
        if (path := getattr(options, name, None)) and absolute(path) != path:
            words.append(f"--{name}={absolute(path)}")
    return words


def _override(key: str, text: str) -> str:
    reads_as_yaml = text.startswith(("[", "{", '"')) or text == "null"
    return f"{key}={json.dumps(text, ensure_ascii=False) if reads_as_yaml else text}"


def _stored_config(name: str, resumed: str | None, options: Namespace) -> Mapping[str, Any]:
    """Resuming or revisiting a run loads the modules that it was made with.

    It may be that only the cluster can read the run.
    """
    with contextlib.suppress(RolloutError):
        if resumed:
            return Run(resumed).config
        if name in ("score", "grade") and is_run(options.path):
            return Run(options.path).config
    return {}


def _leaves(settings: Mapping[str, Any], where: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{where}{key}.")
        elif value and isinstance(value, str):
            yield f"{where}{key}", value


def _refuse_secrets(texts: Sequence[str]) -> None:
    if any(_SECRET_IN_URL.search(text) for text in texts):
        raise UsageError(
            "an address holds a password or a query, which Ray would show with the job; "
            "give the cluster its credentials through its own environment"
        )


def _check_names(config: RunConfig) -> None:
    """What can load is for the job to say: this machine may have no vLLM, and no sandbox."""
    check_grader_form(config.grader)
    for role, model in config.models.items():
        known = (verifiers if role == "verifier" else engines).ENGINES
        if model.engine not in ("auto", *known):
            plugins.load(f"{role}.engine", model.engine, known)
    if config.verifier and config.verifier.format != "auto":
        find_format(config.verifier.format)
