"""Answers graded per second, beside stock math-verify, on GSM8K outputs of GPT-3.

    ROLLOUT_TEST_DATA=FOLDER python -m benchmarks.grading [--file FILE]

FILE is JSONL of gold, output and correct; by default FOLDER/grading/gsm8k_gpt3.jsonl. The two
graders take turns, three times each, and each turn is a new process, so every cache is cold.
Imports are not timed. Rollout gets one request for each output, which is its slowest case.
"""

import asyncio
import contextlib
import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import Timed, compare, options

Case = tuple[str, str]


def with_rollout(cases: list[Case]) -> tuple[float, list[bool]]:
    from rollout.config.grader import GraderConfig
    from rollout.core.grading import GradeRequest, Output
    from rollout.core.problem import Problem
    from rollout.grading.grader import GraderEngine

    async def grade_all() -> list[bool]:
        grader = GraderEngine(GraderConfig())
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


def turn(grade, rows: list[dict], pair: int) -> Timed:
    cases = [(row["gold"], row["output"]) for row in rows]
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        seconds, labels = process.submit(grade, cases).result()
    differ = sum(label != row["correct"] for label, row in zip(labels, rows, strict=True))
    return Timed(len(rows), "answers", seconds, f"{differ} disagree")


def main() -> None:
    folder = os.environ.get("ROLLOUT_TEST_DATA")
    args = options(__doc__, file=f"{folder}/grading/gsm8k_gpt3.jsonl" if folder else "")
    if not args.file:
        sys.exit("give --file, or set ROLLOUT_TEST_DATA to the folder of public datasets")
    with Path(args.file).open() as lines:
        rows = [json.loads(line) for line in lines]
    graders = {"rollout": with_rollout, "math-verify": with_math_verify}
    sides = {name: contextlib.nullcontext(partial(turn, g, rows)) for name, g in graders.items()}
    compare(sides, args, {})


if __name__ == "__main__":
    main()
