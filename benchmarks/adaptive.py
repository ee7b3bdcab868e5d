"""The stopping rules, replayed on recorded samples of reasoning models.

    ROLLOUT_TEST_DATA=FOLDER python -m benchmarks.adaptive

FOLDER/votes holds Best-of-Infinity's files (Komiyama et al.), one for each model and problem set.
Answers agree when their strings are equal. Every rule sees the same seeded shuffles.
"""

import itertools
import json
import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollout.core.stopping import RULES, Rule, lead

SETS = {"math500": 200, "aime2024": 2000}
"""The shuffles of each problem's samples."""
GRID = list(itertools.product((2, 3, 4), (1.0, 1.3, 1.6, 2.0)))
ALLOWED_LOSS = 0.2
"""In points, when choosing from the grid."""


class Votes(NamedTuple):
    """One row for each shuffle of each problem, and the state after each sample."""

    leader: np.ndarray
    runner_up: np.ndarray
    right: np.ndarray
    tokens: np.ndarray


class Result(NamedTuple):
    accuracy: float
    tokens: float


def read_votes(path: Path, cap: int, shuffles: int) -> Votes:
    rng, problems = np.random.default_rng(0), []
    for row in map(json.loads, path.read_text().splitlines()):
        answers, lengths = zip(*row["all_answers"], strict=True)
        answers = np.array(["" if answer is None else str(answer) for answer in answers])
        order = rng.random((shuffles, len(answers))).argsort(axis=1)[:, :cap]
        distinct, codes = np.unique(answers, return_inverse=True)
        distinct = np.append(distinct, "")  # So that there is always a runner-up.
        votes = (codes[order][:, :, None] == np.arange(len(distinct))) & (distinct != "")
        counts = votes.cumsum(axis=1, dtype=np.int16)
        winner = (counts * cap - votes.argmax(axis=1)[:, None, :]).argmax(axis=2)
        *_, runner_up, leader = np.sort(counts, axis=2).transpose(2, 0, 1)
        right = (distinct == str(row["gold_answer"]))[winner] & (leader > 0)
        tokens = np.array(lengths)[order].cumsum(axis=1, dtype=np.int32)
        problems.append((leader, runner_up, right, tokens))
    return Votes(*map(np.concatenate, zip(*problems, strict=True)))


def replay(settled: Rule, files: list[Votes], cap: int) -> Result:
    """The mean over the files, in percent and in tokens for each problem."""
    stops = np.zeros((cap + 1,) * 3, bool)
    for runner_up, leader, drawn in itertools.combinations_with_replacement(range(cap + 1), 3):
        if drawn >= max(leader + runner_up, 1):
            stops[leader, runner_up, drawn] = settled(leader, runner_up, drawn, cap)
    results = []
    for votes in files:
        at = stops[votes.leader[:, :cap], votes.runner_up[:, :cap], np.arange(1, cap + 1)]
        stopped = np.arange(len(at)), at.argmax(axis=1)
        results.append((100 * votes.right[stopped].mean(), votes.tokens[stopped].mean()))
    return Result(*np.mean(results, axis=0))


def full_vote(leader: int, runner_up: int, drawn: int, cap: int) -> bool:
    return drawn == cap


def loss_and_saving(settled: Rule, files: list[Votes], cap: int) -> tuple[float, float]:
    """Points below the full vote, and times fewer tokens than the Beta rule."""
    full, beta, own = (replay(rule, files, cap) for rule in (full_vote, RULES["beta"], settled))
    return full.accuracy - own.accuracy, beta.tokens / own.tokens


def show(name: str, files: list[Votes], cap: int = 40) -> None:
    full, beta, own = (replay(r, files, cap) for r in (full_vote, RULES["beta"], RULES["default"]))
    print(
        f"{name:<42}{cap:>4}{full.accuracy:>10.2f}{beta.accuracy - full.accuracy:>+8.2f}"
        f"{own.accuracy - full.accuracy:>+9.2f}{full.tokens / own.tokens:>14.1f}"
        f"{beta.tokens / own.tokens:>11.2f}"
    )


def main() -> None:
    folder = Path(os.environ["ROLLOUT_TEST_DATA"], "votes")
    sets = {
        name: {path.stem: read_votes(path, 80, count) for path in sorted(folder.glob(f"{name}_*"))}
        for name, count in SETS.items()
    }
    tuning = [list(files.values())[::2] for files in sets.values()]

    def saving(constants: tuple[int, float]) -> float:
        rule = partial(lead, margin=constants[0], deviations=constants[1])
        losses, savings = zip(*(loss_and_saving(rule, files, 40) for files in tuning), strict=True)
        return min(savings) if max(losses) <= ALLOWED_LOSS else 0

    print("Margin and deviations that save most on the tuning files:", max(GRID, key=saving))
    print(f"{'':<46}{'accuracy in %':^27}{'default: times fewer tokens':>27}")
    print(f"{'':<42} cap full vote    beta  default than full vote than beta")
    for name, named in sets.items():
        files = list(named.values())
        show(f"{name}, all {len(files)} files", files)
        show("  the tuning files", files[::2])
        show("  the held-out files", files[1::2])
        for cap in (8, 16, 80):
            show("  all files", files, cap)
        for stem, votes in named.items():
            show(f"  {stem.removeprefix(name + '_')}", [votes])


if __name__ == "__main__":
    main()
