"""Which files a path, a folder or a glob stands for."""

import logging
import os
import re
from dataclasses import dataclass

import fsspec

from rollout.base.locations import locate
from rollout.errors import UsageError

_FORMAT = re.compile(r"(?i)\.(jsonl|ndjson|json|parquet|arrow|xlsx|csv|tsv)(?:\.(gz|zst))?$")
_FORMATS = ".jsonl, .json, .parquet, .arrow, .xlsx, .csv or .tsv, with or without .gz or .zst"
_COMPRESSIONS = {"gz": "gzip", "zst": "zstd"}
_HIDDEN = re.compile(r"(^|/)(\.|_|~\$)")
_PAPERWORK = re.compile(
    r"""(^|/)(
        (readme|licen[cs]e)(\.\w+)? | thumbs\.db | desktop\.ini
        | (dataset_(infos?|dict)|state)\.json | cache-\w+\.arrow  # What `datasets` saves.
    )$ | \.md$""",
    re.IGNORECASE | re.VERBOSE,
)
_SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev)(?:ing|id|idation)?(?![a-z])")


@dataclass(frozen=True)
class InputFile:
    filesystem: fsspec.AbstractFileSystem
    path: str
    name: str
    """What messages call it."""
    format: str
    compression: str | None


def find_files(url: str) -> list[InputFile]:
    """The files at `url`, at least one, sorted by name. A real name wins over a glob."""
    filesystem, path = locate(url)
    if filesystem.isfile(path):
        return [_input_file(filesystem, path, url)]

    if filesystem.isdir(path):
        root, paths = path, _walk(filesystem, path)
    elif magic := re.search(r"[*?[]", path):
        root = path[: magic.start()].rpartition("/")[0]
        paths = []
        for match, info in filesystem.glob(path, detail=True).items():
            paths += _walk(filesystem, match) if info["type"] == "directory" else [match]
    else:
        filesystem.info(path)  # Raises the cause, which isfile hides: no such file, no access.
        raise UsageError(f"{url}: not a regular file; save the input to a file first")

    names = {match.removeprefix(root).lstrip("/"): match for match in paths}
    wanted = [name for name in sorted(names) if not _HIDDEN.search(name)]
    wanted = [name for name in wanted if not _PAPERWORK.search(name)]
    readable = [name for name in wanted if _FORMAT.search(name)]
    if not readable:
        raise UsageError(f"{url}: holds no file that ends in {_FORMATS}")
    _refuse_mixed_splits(url, readable)
    if skipped := [name for name in wanted if not _FORMAT.search(name)]:
        logging.getLogger("rollout").warning(
            "%s: skipped %d file(s) of an unknown format, such as %s", url, len(skipped), skipped[0]
        )
    return [_input_file(filesystem, names[name], name) for name in readable]


def _walk(filesystem: fsspec.AbstractFileSystem, folder: str) -> list[str]:
    if "file" not in filesystem.protocol:
        return list(filesystem.find(folder))
    # fsspec passes over linked and unreadable folders, which would lose their rows.
    return [
        os.path.join(parent, name)
        for parent, _, names in os.walk(folder, onerror=_raise, followlinks=True)
        for name in names
    ]


def _raise(error: OSError) -> None:
    raise error


def _input_file(filesystem: fsspec.AbstractFileSystem, path: str, name: str) -> InputFile:
    if not (ending := _FORMAT.search(path)):
        raise UsageError(f"{name}: unknown format; the name must end in {_FORMATS}")
    compression = _COMPRESSIONS[ending[2].lower()] if ending[2] else None
    return InputFile(filesystem, path, name, ending[1].lower(), compression)


def _refuse_mixed_splits(url: str, names: list[str]) -> None:
    examples = {tuple(_SPLIT.findall(name.lower())[-1:]): name for name in reversed(names)}
    examples.pop((), None)
    if len(examples) > 1:
        folder = re.sub(r"[^/]*[*?[].*", "", url).rstrip("/") or "."
        raise UsageError(
            f"{url}: mixes splits ({', '.join(sorted(examples.values()))}); name one file, or a "
            f'glob such as "{folder}/**/*{min(examples)[0]}*"'
        )
