"""Problems that failed, and why. A resumed run tries them again."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict

from rollout.core.outcome import Failure
from rollout.store.folder import Folder
from rollout.store.stored_records import from_stored


def write_failures(folder: Folder, attempt: str, failures: Sequence[Failure]) -> None:
    if failures:
        lines = "".join(json.dumps(asdict(failure)) + "\n" for failure in failures)
        folder.put(f"errors/{time.time_ns()}-{attempt}.jsonl", lines.encode())


def read_failures(folder: Folder) -> dict[str, Failure]:
    """The latest failure of each problem on file, which may have succeeded since."""
    return {failure.problem_id: failure for _, failures in _files(folder) for failure in failures}


def sweep_failures(folder: Folder, committed: Callable[[str], bool]) -> None:
    """Delete the files whose problems have all succeeded since."""
    for name, failures in _files(folder):
        if all(committed(failure.problem_id) for failure in failures):
            folder.delete(name)


def _files(folder: Folder) -> Iterator[tuple[str, list[Failure]]]:
    for name, data in folder.read_all("errors", ".jsonl"):
        try:
            failures = [from_stored(Failure, json.loads(line)) for line in data.splitlines()]
        except (ValueError, TypeError, AttributeError):
            logging.getLogger("rollout").warning(
                "%s/%s is damaged and is skipped; a resume still tries its problems again",
                *(folder.url, name),
            )
            failures = []
        yield name, failures
