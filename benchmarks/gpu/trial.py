"""One call of one part: its folder, its time, and what its jobs save there."""

import json
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.harness import Timed

PAIRS = 3
_MARGIN = 1.25
"""A turn may take this many times as long as the one before it."""

Turns = Iterator[tuple[str, Timed]]
"""What a job yields: the name of a side, and one of its turns."""


@dataclass(frozen=True)
class Setup:
    card: str
    versions: str
    small: bool
    skipped: str | None = None
    """Why the part cannot run here."""
    speed: float = 1.0
    """How many times as fast as its model of time a simulated card ran."""

    @property
    def simulated(self) -> bool:
        return self.card.startswith("Simulated")


@dataclass
class Outcome:
    turns: dict[str, list[Timed]] = field(default_factory=dict)
    failure: str | None = None


@dataclass(frozen=True)
class Trial:
    root: Path
    part: str
    small: bool
    until: float = math.inf
    """When the job's last turn should end, by `time.time`."""
    real_model: str = ""
    """The folder of a generator to use in place of a stand-in."""
    turns: int = PAIRS

    @property
    def folder(self) -> Path:
        """Each call empties it, so its path must be one that no run of the user's has."""
        return self.root / "gpu-benchmark" / self.part

    @property
    def scratch(self) -> Path:
        """For models and input. It is deleted when the part ends."""
        return self.folder / "scratch"

    def model(self, role: str) -> str:
        return self.real_model or str(self.scratch / role)

    @property
    def steps(self) -> Path:
        """The simulated card's log."""
        return self.scratch / "steps.jsonl"

    def log(self, job: str) -> Path:
        return self.folder / f"{job}.log"

    def pairs(self) -> Iterator[int]:
        """The first, and then as many as there is time for."""
        for pair in range(1 if self.small else self.turns):
            began = time.time()
            yield pair
            now = time.time()
            if now + (now - began) * _MARGIN > self.until:
                return

    def setup(self) -> Setup | None:
        saved = self._read("setup")
        return saved and Setup(**saved)

    def outcome(self, job: str) -> Outcome:
        saved = self._read(job) or asdict(Outcome())
        turns = {side: [Timed(**turn) for turn in each] for side, each in saved["turns"].items()}
        return Outcome(turns, saved["failure"])

    def save(self, name: str, value: Setup | Outcome) -> None:
        """Whole or not at all, since a job may be killed at any time."""
        draft = self.folder / f"{name}.draft"
        draft.write_text(json.dumps(asdict(value)))
        draft.replace(self.folder / f"{name}.json")

    def _read(self, name: str) -> dict | None:
        path = self.folder / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None
