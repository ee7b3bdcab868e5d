"""What the simulated card did in a turn, by its own log. A busy machine hardly changes that."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Timed


def with_steps(log: Path, turn: Callable[[int], Timed], pair: int) -> Timed:
    """Take the turn. On a real card there is no log, and its result is left as it is."""
    if not log.exists():
        return turn(pair)
    with log.open() as lines:
        lines.read()
        timed = turn(pair)
        steps = [json.loads(line) for line in lines]
    seconds = sum(step["seconds"] for step in steps)
    preempted = sum(step["preempted"] for step in steps)
    counts = f"{seconds:,.1f} s in {len(steps):,} steps; {preempted:,} preemptions"
    counts = "; ".join(filter(None, [timed.counts, counts]))
    return replace(timed, counts=counts, card_seconds=seconds)
