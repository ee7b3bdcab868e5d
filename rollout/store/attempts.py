"""One small file for each time a run was started: how far it got, and what it really spent."""

import json
import time
import uuid
from dataclasses import asdict, dataclass, field

from rollout.store.folder import Folder
from rollout.store.stored_records import from_stored


@dataclass(frozen=True)
class RunAttempt:
    problems: int
    """In its input, counting those that were already done."""
    partition: str | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    started: float = field(default_factory=time.time)
    seconds: float = 0.0
    ended: bool = False
    stopped: str | None = None
    """Why it was cut short."""
    tokens: int = 0
    """Generated, whether or not they reached a shard."""
    gpu_seconds: float = 0.0
    requests: dict[str, list[int]] = field(default_factory=dict)
    """For each pool, how many requests each of its replicas served."""
    contexts: dict[str, int] = field(default_factory=dict)
    """For each pool on vLLM, the longest request that all of its replicas could hold."""


def write_attempt(folder: Folder, attempt: RunAttempt) -> None:
    folder.put(f"attempts/{attempt.id}.json", json.dumps(asdict(attempt)).encode())


def read_attempts(folder: Folder) -> list[RunAttempt]:
    """Oldest first."""
    files = folder.read_all("attempts", ".json")
    attempts = (from_stored(RunAttempt, json.loads(data)) for _, data in files)
    return sorted(attempts, key=lambda attempt: attempt.started)
