"""Programs graded per second, beside a fresh sandboxed interpreter for each, on GPT-4's MBPP.

    ROLLOUT_TEST_DATA=FOLDER python -m benchmarks.programs [--file FILE]

FILE is JSONL of prompt, entry_point, test, solution and is_solved; by default
FOLDER/code/mbpp_gpt4.jsonl. Both sides run as many programs at once as there are cores, behind the
same bubblewrap options. Rollout's time includes starting its sandboxes, finding the code in the
reply, and its limits. The fresh interpreter has only a timer, and skips Python's `site` module.

Six recorded verdicts are wrong. Their harness ran every program in one namespace, so the `sum` that
MBPP's problem 126 defines broke each later program that calls Python's own.
"""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.harness import Timed, compare, options
from rollout.config.grader import GraderConfig
from rollout.core.grading import Graded, GradeRequest, Output
from rollout.core.problem import Problem
from rollout.grading.code import bubblewrap
from rollout.grading.grader import GraderEngine


async def grade_all(rows: list[dict], config: GraderConfig) -> list[Graded]:
    grader = GraderEngine(config)
    requests = (
        GradeRequest(Problem("", row["prompt"], row=json.dumps(row)), (Output(row["solution"]),))
        for row in rows
    )
    try:
        return [graded for [graded] in await asyncio.gather(*map(grader.run, requests))]
    finally:
        await grader.close()


def with_rollout(rows: list[dict], config: GraderConfig) -> list[bool | None]:
    return [graded.correct for graded in asyncio.run(grade_all(rows, config))]


def with_fresh_interpreters(rows: list[dict], config: GraderConfig) -> list[bool | None]:
    confined = bubblewrap.options(config.packages)
    timer = f"import _signal; _signal.setitimer(_signal.ITIMER_PROF, {config.program_seconds})"

    def passes(row: dict) -> bool:
        source = "\n".join([timer, row["prompt"], row["solution"], row["test"]])
        return bubblewrap.start_python(confined, ["-c", source], subprocess.DEVNULL).wait() == 0

    with ThreadPoolExecutor(config.sandboxes) as threads:
        return list(threads.map(passes, rows))


def turn(grade, rows: list[dict], config: GraderConfig, pair: int) -> Timed:
    start = time.perf_counter()
    labels = grade(rows, config)
    seconds = time.perf_counter() - start
    pairs = zip(labels, rows, strict=True)
    differ = [row["name"] for label, row in pairs if label != row["is_solved"]]
    return Timed(len(rows), "programs", seconds, " ".join([f"{len(differ)} differ", *differ]))


def main() -> None:
    folder = os.environ.get("ROLLOUT_TEST_DATA")
    file = f"{folder}/code/mbpp_gpt4.jsonl" if folder else ""
    args = options(__doc__, file=file, limit=1000, cores=len(os.sched_getaffinity(0)))
    if not args.file:
        sys.exit("give --file, or set ROLLOUT_TEST_DATA to the folder of public datasets")
    with Path(args.file).open() as lines:
        rows = [json.loads(line) for line in lines][: args.limit]
    config = GraderConfig("code", sandboxes=args.cores)
    graders = {"rollout": with_rollout, "fresh": with_fresh_interpreters}
    sides = {
        name: contextlib.nullcontext(partial(turn, grade, rows, config))
        for name, grade in graders.items()
    }
    compare(sides, args, {"fresh": 2})


if __name__ == "__main__":
    main()
