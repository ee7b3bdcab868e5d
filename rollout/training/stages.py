"""The finished stages of a self-training. Each has a file, so none is ever done twice."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from rollout.config.fingerprint import differences
from rollout.errors import UsageError
from rollout.store.folder import Folder
from rollout.training.output import VERSION, read_record

_FIRST = "stages/0-evaluate.json"


@dataclass(frozen=True)
class Stage:
    settings: dict[str, Any]
    figures: dict[str, Any]
    version: int = VERSION


class Stages:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        first = self._read(_FIRST)
        self.settings = first.settings if first else {}
        """Empty until a stage has finished, so a loop that could not start binds nothing."""

    def claim(self, settings: dict[str, Any]) -> None:
        if self._folder.exists("run.json") or self._folder.exists("config.json"):
            raise UsageError(
                f"output: {self._folder.url} holds a run or a model; name a new folder"
            )
        if self.settings and (changed := differences(self.settings, settings)):
            raise UsageError(
                f"output: {self._folder.url} holds a self-training with other settings; name a new "
                "output, or set these back to resume it:\n  " + "\n  ".join(changed)
            )
        self.settings = settings

    def once(self, round: int, name: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The figures that `work` gives, or gave before."""
        file = f"stages/{round}-{name}.json"
        stage = self._read(file)
        print(f"round {round}: {name}{', done before' * bool(stage)}", file=sys.stderr)
        if stage is None:
            stage = Stage(self.settings, work())
            self._folder.put(file, json.dumps(asdict(stage), indent=2).encode() + b"\n")
        return stage.figures

    def _read(self, name: str) -> Stage | None:
        data = self._folder.read(name)
        return None if data is None else read_record(f"{self._folder.url}/{name}", data, Stage)
