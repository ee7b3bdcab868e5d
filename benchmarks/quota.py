"""Problems with a right solution for each token: `quota` beside best-of-16, on recorded samples.

    ROLLOUT_TEST_DATA=FOLDER python -m benchmarks.quota

FOLDER/votes holds Best-of-Infinity's files (Komiyama et al.), one for each model and problem set.
The real strategy runs on seeded shuffles of each problem's samples. An answer is right when its
string is the gold's. Both sides solve the same problems, so the ratio is that of their tokens.
"""

import asyncio
import json
import os
import random
from pathlib import Path

from benchmarks.harness import report
from rollout.core.sample import Sample
from rollout.strategies.quota import QuotaConfig, quota

N, SHUFFLES = 16, 20


class Recorded:
    """Stands for a context, and hands out one problem's recorded samples."""

    def __init__(self, answers: list[tuple[object, int]], gold: object) -> None:
        self._answers, self._gold = answers, str(gold)
        self.tokens = 0

    async def sample(self, n: int, start: int) -> list[Sample]:
        self.tokens += sum(tokens for _, tokens in self._answers[start : start + n])
        return [Sample((i,), text=str(i), finish_reason="stop") for i in range(start, start + n)]

    async def grade(self, samples: list[Sample]) -> None:
        for sample in samples:
            sample.correct = str(self._answers[sample.position[0]][0]) == self._gold
            sample.verdict = "correct" if sample.correct else "wrong"


async def tokens_of(path: Path) -> tuple[int, int]:
    """Best-of-16's, and the quota's."""
    shuffle, full, spent = random.Random(0), 0, 0
    for row in map(json.loads, path.read_text().splitlines()):
        for _ in range(SHUFFLES):
            answers = shuffle.sample(row["all_answers"], N)
            recorded = Recorded(answers, row["gold_answer"])
            await quota(recorded, QuotaConfig("quota", N))
            full += sum(tokens for _, tokens in answers)
            spent += recorded.tokens
    return full, spent


def main() -> None:
    ratios = []
    for path in sorted(Path(os.environ["ROLLOUT_TEST_DATA"], "votes").glob("*.jsonl")):
        full, spent = asyncio.run(tokens_of(path))
        ratios.append(full / spent)
        print(f"{path.stem:<42}{ratios[-1]:>6.2f}")
    report("quota over best-of-16", ratios, goal=3)


if __name__ == "__main__":
    main()
