"""Finds a model's files, in a folder, on the hub or in a bucket, and pins their version."""

import contextlib
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock
from huggingface_hub import constants, errors, hf_hub_download, snapshot_download

from rollout.base.checks import BadValue
from rollout.base.hashing import digest
from rollout.base.locations import absolute, is_local, locate
from rollout.base.transfer import download_rest
from rollout.config.model import ModelConfig

_SETTINGS = ("config.json", "generation_config.json", "tokenizer_config.json", "chat_template.*")
_SUPPORT = (
    *_SETTINGS,
    *("tokenizer.*", "vocab.*", "merges.txt", "*.model", "*.tiktoken", "tekken.json"),
    *("special_tokens_map.json", "added_tokens.json", "*processor_config.json", "*quant*.json"),
    "*.py",
)
_SAFETENSORS = ("*.safetensors", "model.safetensors.index.json")
_PICKLES = ("pytorch_model*.bin", "pytorch_model.bin.index.json")
_UNUSED = ("*/*", "consolidated*")
"""Subfolders and consolidated files repeat the weights in other formats."""

_BLOCK = 4096
_READ_WHOLE = 64 << 20


def on_hub(model: str) -> bool:
    is_path = model.startswith((".", "/", "~")) or "://" in model or os.path.exists(model)
    return not is_path


def pin(config: ModelConfig) -> str:
    """The revision to record: the hub's commit, or a hash of a folder's files.

    ETags stand for files where the store has them. Elsewhere the files are read, and a large one
    is sampled, in three places of every tensor.
    """
    assert config.model
    if not on_hub(config.model):
        return _checked(config, _version("model", config.model))
    if config.weights and config.revision and len(config.revision) == 40:
        return config.revision  # A cluster that loads from a copy need not reach the hub.
    return _download(config, _SETTINGS).name


def pin_copy(config: ModelConfig) -> str | None:
    """The hash of `weights`, unless that is a folder which only the workers have."""
    if not config.weights or (is_local(config.weights) and not os.path.exists(config.weights)):
        return None
    return _version("weights", config.weights)


def fetch(config: ModelConfig) -> Path:
    """A local folder that holds the pinned revision, whole."""
    return _folder(config)


def fetch_settings(config: ModelConfig) -> Path:
    """A local folder with at least the model's config files and chat template."""
    return _folder(config, _SETTINGS)


def fetch_tokenizer(config: ModelConfig) -> Path:
    """A local folder with at least all of the model's files but its weights."""
    return _folder(config, _SUPPORT)


def support_files(folder: Path) -> list[Path]:
    """What a model needs beside its weights."""
    return [folder / name for name in _matching(sorted(os.listdir(folder)), _SUPPORT)]


def fetched_bytes(config: ModelConfig) -> int:
    """Bytes in this node's cache for the model. It changes while any process downloads it."""
    source = config.weights or config.model or ""
    if not is_local(source):
        cache = _copies(source)
    elif not config.weights and on_hub(source):
        cache = Path(constants.HF_HUB_CACHE, f"models--{source.replace('/', '--')}")
    else:
        return 0
    total = 0
    for folder, _, names in os.walk(cache):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                # Blocks, because a parallel download sizes its file first and fills it later.
                total += os.lstat(os.path.join(folder, name)).st_blocks * 512
    return total


def parameter_count(folder: Path) -> int | None:
    """Elements in the folder's safetensors files. Packed quantised weights count as stored."""
    total = 0
    for name in _wanted([path.name for path in folder.glob("*.safetensors")]):
        with open(folder / name, "rb") as file:
            total += sum(math.prod(tensor["shape"]) for tensor in _tensors(file))
    return total or None


def _folder(config: ModelConfig, only: Sequence[str] = ()) -> Path:
    assert config.model
    key, source = ("weights", config.weights) if config.weights else ("model", config.model)
    if key == "model" and on_hub(source):
        if only:
            return _download(config, only)
        folder = _download(config, _SUPPORT + _SAFETENSORS)
        return folder if any(folder.glob("*.safetensors")) else _download(config, _PICKLES)
    version = _version(key, source)
    if key == "model":
        _checked(config, version)
    elif config.weights_revision not in (None, version):
        raise BadValue("weights", f"the files in {source} have changed since the run began")
    if is_local(source):
        return Path(absolute(source))
    return _copy(key, source, version, only)


def _checked(config: ModelConfig, version: str) -> str:
    if config.revision not in (None, version):
        cause = f'the files in {config.model} are at "{version}", not "{config.revision}"'
        raise BadValue("revision", f"{cause}; restore them, or start a new run with no revision")
    return version


class _NotOnHub(BadValue):
    """The hub has answered, so this is no outage."""

    is_final = True


def _download(config: ModelConfig, patterns: Sequence[str]) -> Path:
    assert config.model
    constants.HF_HUB_DISABLE_TELEMETRY = True  # The caller may have imported the library first.
    try:
        # The commit is that of the config, as in transformers. A mirror's API may name another.
        settings = hf_hub_download(config.model, "config.json", revision=config.revision)
        folder = snapshot_download(
            config.model,
            revision=Path(settings).parent.name,
            allow_patterns=list(patterns),
            ignore_patterns=list(_UNUSED),
        )
    except errors.RevisionNotFoundError as error:
        raise _NotOnHub("revision", f'{config.model} has no "{config.revision}"') from error
    except errors.RemoteEntryNotFoundError as error:
        cause = f"{config.model} has no config.json; name a transformers model"
        raise _NotOnHub("model", cause) from error
    except errors.GatedRepoError as error:
        fix = "accept its terms on the hub, and set HF_TOKEN"
        raise _NotOnHub("model", f"{config.model} is gated; {fix}") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        cause = "is neither a folder nor a model on the hub; if it is private, set HF_TOKEN"
        raise _NotOnHub("model", f'"{config.model}" {cause}') from error
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        problem = f'"{config.model}" is not a folder or in the cache, and the hub did not supply it'
        raise BadValue("model", f"{problem}: {cause}") from error
    return Path(folder)


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]


def _wanted(names: Sequence[str]) -> list[str]:
    names = sorted(set(names) - set(_matching(names, _UNUSED)))
    weights = _matching(names, _SAFETENSORS) or _matching(names, _PICKLES)
    return _matching(names, _SUPPORT) + weights


def _listing(key: str, source: str) -> dict[str, str | None]:
    """The files of a folder that a model loads from, each with its stamp."""
    filesystem, path = locate(source)
    try:
        entries = {Path(entry["name"]).name: entry for entry in filesystem.ls(path, detail=True)}
    except FileNotFoundError as error:
        raise BadValue(key, f"{source}: no such folder") from error
    except Exception as error:
        raise BadValue(key, f"cannot read {source}: {error}") from error
    names = _wanted(list(entries))
    if "config.json" not in names:
        raise BadValue(key, f"{source} holds no config.json; name the folder of a saved model")
    if not _matching(names, _SAFETENSORS + _PICKLES):
        raise BadValue(key, f"{source} holds no weights (*.safetensors or pytorch_model.bin)")
    return {name: _stamp(entries[name]) for name in names}


def _stamp(entry: Mapping[str, Any]) -> str | None:
    """Text that changes whenever the file does, if the store's listing gives any."""
    etag = entry.get("ETag") or entry.get("etag")  # s3fs; gcsfs and adlfs.
    return f"{entry['size']} {etag}" if etag else None


def _version(key: str, source: str) -> str:
    stamps = _listing(key, source)
    try:
        files = {name: stamps[name] or digest(*_samples(source, name)) for name in stamps}
    except (OSError, ValueError) as error:
        raise BadValue(key, f"cannot read {source}: {error}") from error
    return digest(json.dumps(files))


def _samples(source: str, name: str) -> Iterator[bytes]:
    filesystem, folder = locate(source)
    with filesystem.open(f"{folder}/{name}", "rb", cache_type="none") as file:
        file.seek(0, os.SEEK_END)
        size = file.tell()
        file.seek(0)
        if size <= _READ_WHOLE:
            yield file.read()
            return
        places = list(range(0, size, size // 1024))
        if name.endswith(".safetensors"):
            spans = [tensor["data_offsets"] for tensor in _tensors(file)]
            places = [0] + [
                file.tell() + place
                for start, end in spans
                for place in (start, (start + end) // 2, max(start, end - _BLOCK))
            ]
        yield str(size).encode()
        for place in places:
            file.seek(place)
            yield file.read(_BLOCK)


def _tensors(file: BinaryIO) -> list[dict[str, Any]]:
    """Reads a safetensors header, and leaves the file at the start of the data."""
    length = int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(min(length, _READ_WHOLE)))
    return [tensor for name, tensor in header.items() if name != "__metadata__"]


def _copies(source: str) -> Path:
    return Path(constants.HF_ASSETS_CACHE, "rollout", digest(absolute(source)))


def _copy(key: str, source: str, version: str, only: Sequence[str]) -> Path:
    """Copy remote files to the node's cache once, going on from where any earlier try ended.

    The folder gets its name only when it is whole, and of that version.
    """
    folder = _copies(source) / (f"{version}-{digest(*only, size=4)}" if only else version)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return folder
        unfinished = folder.with_suffix(".unfinished")
        unfinished.mkdir(exist_ok=True)
        filesystem, path = locate(source)
        names = list(_listing(key, source))
        for name in _matching(names, only) if only else names:
            download_rest(filesystem, f"{path}/{name}", unfinished / name)
        if _version(key, source) != version:
            shutil.rmtree(unfinished)
            raise BadValue(key, f"the files in {source} changed while they were being copied")
        unfinished.rename(folder)
    return folder
