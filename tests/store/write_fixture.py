"""Stores small runs of today's format: `python -m tests.store.write_fixture`.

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
    "generator.logprobs=2",
    "steps.join_answer=false",
)
SEARCH = (
    *("strategy.name=beam", "strategy.n=2", "strategy.width=2", "strategy.depth=100"),
    *("verifier.engine=simulated", "steps.reasoning=true", "generator.logprobs=1"),
    *("generator.simulation.thinking_tokens=600", "generator.simulation.step_error=0"),
    "problems.limit=1",
)
"""Long enough for its rows to share their text and tokens."""

if __name__ == "__main__":
    name = f"format-{FORMAT_VERSION}"
    runs = {name: (*SETTINGS, "problems.limit=3"), f"{name}-search": SEARCH}
    with contextlib.chdir(RUNS):  # A run records its output as given.
        for name, settings in runs.items():
            shutil.rmtree(name, ignore_errors=True)
            simulate(name, *settings)
