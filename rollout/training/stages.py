"""The finished stages of a self-training. Each has a file, so none is ever done twice."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from rollout.config.fingerprint import differences
from rollout.errors import UsageError
from rollout.store.folder import Folder
from rollout.training.output import VERSION, read_record

OnStage = Callable[[int, str, bool], None]
"""Hears of each stage as it is reached: its round, its name, and whether it was done before."""

_BINDS = {
    "1-train": ("training.", "growth"),
    "1-filter": ("per_problem", "tau"),
}
"""Keys that stay free until a stage has used them, so that a failed training can be mended."""


@dataclass(frozen=True)
class Stage:
    settings: dict[str, Any]
    figures: dict[str, Any]
    version: int = VERSION


class Stages:
    def __init__(self, folder: Folder, on_stage: OnStage) -> None:
        self._folder = folder
        self._on_stage = on_stage
        found = {name: self._read(f"stages/{name}.json") for name in (*_BINDS, "0-evaluate")}
        self._free = tuple(key for name in _BINDS if not found[name] for key in _BINDS[name])
        self.settings = next((stage.settings for stage in found.values() if stage), {})
        """Empty until a stage has finished, so a loop that could not start binds nothing."""

    def claim(self, settings: dict[str, Any]) -> None:
        if self._folder.exists("run.json") or self._folder.exists("config.json"):
            raise UsageError(
                f"output: {self._folder.url} holds a run or a model; name a new folder"
            )
        changed = differences(self._bound(self.settings), self._bound(settings))
        if self.settings and changed:
            raise UsageError(
                f"output: {self._folder.url} holds a self-training with other settings; name a new "
                "output, or set these back to resume it:\n  " + "\n  ".join(changed)
            )
        self.settings = settings

    def once(self, round: int, name: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The figures that `work` gives, or gave before."""
        file = f"stages/{round}-{name}.json"
        stage = self._read(file)
        self._on_stage(round, name, stage is not None)
        if stage is None:
            stage = Stage(self.settings, work())
            self._folder.put(file, json.dumps(asdict(stage), indent=2).encode() + b"\n")
        return stage.figures

    def _bound(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in settings.items() if not key.startswith(self._free)}

    def _read(self, name: str) -> Stage | None:
        data = self._folder.read(name)
        return None if data is None else read_record(f"{self._folder.url}/{name}", data, Stage)
