"""Stores a small run of today's format: `python -m tests.store.write_fixture`.

Run it when FORMAT_VERSION is raised, and again before that version is released. Never after.
"""

import contextlib
import shutil
from pathlib import Path

from rollout.store.manifest import FORMAT_VERSION
from tests.support.local import simulate

RUNS = Path(__file__).parent / "runs"
SETTINGS = (
    "strategy.name=shepherd",
    "strategy.n=2",
    "strategy.rollouts=2",
    "verifier.engine=simulated",
    "generator.simulation.thinking_tokens=5",
    "steps.join_answer=false",
)

if __name__ == "__main__":
    name = f"format-{FORMAT_VERSION}"
    with contextlib.chdir(RUNS):  # The run records its output as given.
        shutil.rmtree(name, ignore_errors=True)
        simulate(name, *SETTINGS, "problems.limit=3")
