"""Answers graded per second, beside stock math-verify, on GSM8K outputs of GPT-3.

    ROLLOUT_TEST_DATA=FOLDER python benchmarks/grading.py [FILE]

FILE is JSONL of gold, output and correct; by default FOLDER/grading/gsm8k_gpt3.jsonl. The two
graders take turns, three times each, and each turn is a new process, so every cache is cold.
Imports are not timed. Rollout gets one request for each output, which is its slowest case.
"""

import asyncio
import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

PAIRS = 3
Case = tuple[str, str]


def with_rollout(cases: list[Case]) -> tuple[float, list[bool]]:
    from rollout.config.grader import GraderConfig
    from rollout.grading.contract import GradeRequest, Output
    from rollout.grading.grader import Grader
    from rollout.problems.problem import Problem

    async def grade_all() -> list[bool]:
        grader = Grader(GraderConfig())
        requests = (GradeRequest(Problem("", "", gold), (Output(text),)) for gold, text in cases)
        labels = [bool((await grader.run(request))[0].correct) for request in requests]
        await grader.close()
        return labels

    start = time.perf_counter()
    labels = asyncio.run(grade_all())
    return time.perf_counter() - start, labels


def with_math_verify(cases: list[Case]) -> tuple[float, list[bool]]:
    from math_verify import parse, verify

    start = time.perf_counter()
    labels = [verify(parse(f"${gold}$"), parse(text)) for gold, text in cases]
    return time.perf_counter() - start, labels


def main() -> None:
    folder = os.environ.get("ROLLOUT_TEST_DATA")
    if not folder and len(sys.argv) < 2:
        sys.exit("name a file, or set ROLLOUT_TEST_DATA to the folder of public datasets")
    path = Path(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/grading/gsm8k_gpt3.jsonl")
    with path.open() as lines:
        rows = [json.loads(line) for line in lines]
    cases = [(row["gold"], row["output"]) for row in rows]
    graders = {"rollout": with_rollout, "math-verify": with_math_verify}
    rates: dict[str, list[float]] = {name: [] for name in graders}
    for _ in range(PAIRS):
        for name, grade in graders.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds, labels = process.submit(grade, cases).result()
            rates[name].append(len(cases) / seconds)
            differ = sum(label != row["correct"] for label, row in zip(labels, rows, strict=True))
            print(f"{name:12}{rates[name][-1]:9,.0f} answers/s, {differ} of {len(rows):,} disagree")
    ours, theirs = rates.values()
    ratio = median(one / other for one, other in zip(ours, theirs, strict=True))
    print(f"median: {median(ours):,.0f} and {median(theirs):,.0f} answers/s; ratio {ratio:.1f}")


if __name__ == "__main__":
    main()
