"""A training's folder, on disk or S3. config.json comes last, so no unfinished model can load."""

import contextlib
import json
import os
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from rollout.errors import StorageError, UsageError
from rollout.store.folder import Folder

T = TypeVar("T")

VERSION = 1
_CHECKPOINT, _PROGRESS, _RESULT = "checkpoint.json", "progress.json", "training.json"
_CONFIG = "config.json"


@dataclass(frozen=True)
class TrainingProgress:
    step: int
    steps: int
    loss: float | None
    seconds: float
    gpu_hours: float
    """These two sum the attempts that led here."""


@dataclass(frozen=True)
class Checkpoint:
    settings: dict[str, Any]
    step: int
    seconds: float
    gpu_hours: float
    files: list[str]
    version: int = VERSION


@dataclass(frozen=True)
class TrainingResult:
    settings: dict[str, Any]
    data: str
    rows: int
    skipped: dict[str, int]
    """Rows that were left out, by reason."""
    steps: int
    validation_loss: float | None
    seconds: float
    gpu_hours: float
    losses: list[float] = field(default_factory=list)
    version: int = VERSION


class TrainingOutput:
    def __init__(self, url: str) -> None:
        self.folder = Folder(url)

    def result(self) -> TrainingResult | None:
        """Raises `UsageError` if the folder holds a run, or a model that is not ours."""
        result, has_model = self._read(_RESULT, TrainingResult), self.folder.exists(_CONFIG)
        if self.folder.exists("run.json") or (has_model and not result):
            raise UsageError(f"output: {self.folder.url} holds a model or a run; name a new folder")
        return result if has_model else None

    def checkpoint(self) -> Checkpoint | None:
        return self._read(_CHECKPOINT, Checkpoint)

    def progress(self) -> TrainingProgress | None:
        with contextlib.suppress(StorageError):
            return self._read(_PROGRESS, TrainingProgress)
        return None

    def report(self, progress: TrainingProgress) -> None:
        with contextlib.suppress(StorageError):
            self._write(_PROGRESS, progress)

    def save(
        self,
        source: Path,
        settings: dict[str, Any],
        at: TrainingProgress,
        earlier: Checkpoint | None,
    ) -> Checkpoint:
        """The earlier checkpoint goes only once the new one is whole and named."""
        prefix = f"checkpoints/{at.step}-{uuid.uuid4().hex[:8]}"
        files = {f"{prefix}/{path.name}": path for path in source.iterdir()}
        for name, path in files.items():
            self.folder.upload(name, path)
        checkpoint = Checkpoint(settings, at.step, at.seconds, at.gpu_hours, sorted(files))
        self._write(_CHECKPOINT, checkpoint)
        self._delete(earlier)
        return checkpoint

    def restore(self, checkpoint: Checkpoint, target: Path) -> None:
        target.mkdir()
        for name in checkpoint.files:
            self.folder.download(name, target / Path(name).name)

    def finish(self, model: Path, result: TrainingResult, checkpoint: Checkpoint | None) -> None:
        for path in model.iterdir():
            if path.name != _CONFIG:
                self.folder.upload(path.name, path)
        self._write(_RESULT, result)
        self.folder.upload(_CONFIG, model / _CONFIG)
        with contextlib.suppress(StorageError):
            self.folder.delete(_CHECKPOINT)
            self.folder.delete(_PROGRESS)
        self._delete(checkpoint)

    def _delete(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            with contextlib.suppress(StorageError):
                for name in checkpoint.files:
                    self.folder.delete(name)
            if self.folder.local:
                with contextlib.suppress(OSError):
                    os.removedirs(Path(self.folder.url, checkpoint.files[0]).parent)

    def _write(self, name: str, content: Any) -> None:
        self.folder.put(name, json.dumps(asdict(content), indent=2).encode() + b"\n")

    def _read(self, name: str, kind: type[T]) -> T | None:
        data = self.folder.read(name)
        return None if data is None else read_record(f"{self.folder.url}/{name}", data, kind)


def read_record(name: str, data: bytes, kind: type[T]) -> T:
    try:
        stored = json.loads(data)
        if stored.get("version", VERSION) > VERSION:
            raise UsageError(f"{name} was written by a newer release; upgrade Rollout")
        return kind(**stored)
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"{name} is not Rollout's ({error}); name a new output") from error
