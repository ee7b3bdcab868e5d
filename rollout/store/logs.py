"""The ends of failed replicas' logs. A spot node takes its own copy with it."""

import time
import uuid
from typing import NamedTuple

from rollout.store.folder import Folder

MOST_IN_AN_ATTEMPT = 50


class ReplicaLog(NamedTuple):
    role: str
    cause: str
    text: str


def write_log(folder: Folder, log: ReplicaLog) -> str:
    """Gives the file's address."""
    when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    name = f"logs/{when}-{log.role}-{uuid.uuid4().hex[:6]}.log"
    folder.put(name, f"{log.cause}\n\n{log.text}".encode(errors="replace"))
    return f"{folder.url}/{name}"
