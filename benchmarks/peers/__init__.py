"""Other systems, each in a process of the peers' environment that `.ci/peers-env` builds.

A peer reads one job from each line of its input, and answers with one line. Both are JSON.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".tools/peers/bin/python"
_PACKAGES = os.pathsep.join(map(str, (ROOT, ROOT / "actors")))


@contextlib.contextmanager
def started(module: str) -> Iterator[Callable[..., Any]]:
    """Gives a function that calls the one which the peer's module passes to `serve`."""

    def call(**job: Any) -> Any:
        print(json.dumps(job), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline() or sys.exit(f"the peer {module} failed"))

    if not PYTHON.exists():
        sys.exit("the peers are not installed; run .ci/peers-env, or leave them out with --only")
    with subprocess.Popen(
        [PYTHON, "-m", f"benchmarks.peers.{module}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": _PACKAGES, "RAY_ADDRESS": "local"},
        text=True,
    ) as process:
        yield call


def serve(function: Callable[..., Any]) -> None:
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)  # Whatever the peer prints is no reply.
        for line in sys.stdin:
            print(json.dumps(function(**json.loads(line))), file=replies, flush=True)
