"""One small file for each time a run was started: how far it got, and what it really spent."""

import json
import time
import uuid
from dataclasses import asdict, dataclass, field

from rollout.base.hashing import digest
from rollout.errors import DamagedFile
from rollout.store.folder import Folder
from rollout.store.stored_records import from_stored


@dataclass(frozen=True)
class PartialSource:
    """The run that gave another its problems, and that was not complete then."""

    state: str
    lacking: int
    """Problems that it would have given too, once complete."""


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
    committed: int = 0
    """The problems that it saw in the run's shards. Fewer can mean only that a shard is lost."""
    source: PartialSource | None = None
    code: dict[str, str] = field(default_factory=dict)
    """The version of each piece of the user's code that it ran, by the key that names it."""


def write_attempt(folder: Folder, attempt: RunAttempt) -> None:
    stored = asdict(attempt)
    stored["checksum"] = digest(json.dumps(stored))
    folder.put(f"attempts/{attempt.id}.json", json.dumps(stored).encode())


def read_attempts(folder: Folder) -> list[RunAttempt]:
    """Oldest first."""
    files = folder.read_all("attempts", ".json")
    attempts = (_parse(f"{folder.url}/{name}", data) for name, data in files)
    return sorted(attempts, key=lambda attempt: attempt.started)


def _parse(url: str, data: bytes) -> RunAttempt:
    try:
        stored = json.loads(data)
        checksum = stored.pop("checksum", None)
        if checksum and checksum != digest(json.dumps(stored)):
            raise ValueError("it fails its checksum")
        if source := stored.get("source"):
            stored["source"] = from_stored(PartialSource, source)
        return from_stored(RunAttempt, stored)
    except (ValueError, TypeError, AttributeError) as error:
        raise DamagedFile(
            f"{url} is damaged ({error}). Delete it, and run the command that began the run. No "
            "sample is lost, but the status and the budget then leave out what that start spent"
        ) from error
