"""The recipes that are installed with the package. In a checkout, the folder links to configs/."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from rollout.errors import UsageError, suggest

_FOLDER = (Path(__file__).parents[1] / "recipes").resolve()
_NAME = re.compile(r"\w[\w/-]*")


def shipped() -> dict[str, Path]:
    """By name, such as `beam` or `train/prm`."""
    files = sorted(_FOLDER.rglob("*.yaml"))
    return {file.relative_to(_FOLDER).with_suffix("").as_posix(): file for file in files}


def recipe_file(word: str) -> str:
    """A file or an address stands for itself, and a plain name for a shipped recipe."""
    if os.path.isfile(word) or not _NAME.fullmatch(word):
        return word
    recipes = shipped()
    if word not in recipes:
        raise UsageError(f'"{word}" is no file, run or shipped recipe; {suggest(word, recipes)}')
    return str(recipes[word])


def command_of(name: str) -> str:
    """The command that takes this shipped recipe."""
    folders = name.split("/")
    return "self-train" if "self_train" in folders else "train" if "train" in folders else "run"


def refuse_training(arguments: Sequence[str]) -> None:
    """For a command that takes a run's settings, to which a training's would be unknown keys."""
    for name in arguments[:1]:
        if name in shipped() and not os.path.exists(name) and command_of(name) != "run":
            raise UsageError(f'"{name}" is a recipe for `rollout {command_of(name)}`')
