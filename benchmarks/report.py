"""Times `rollout report` and `rollout show` on synthetic runs of 100,000 and 1,000,000 samples.

    python -m benchmarks.report [--n SAMPLES_PER_PROBLEM]

The runs are written straight through the store, in shards as large as a real run's. Each sample
has eight scored steps, about 1,000 characters in all. The report is a child process, start-up and
page included. Exits with 1 unless the larger takes under 2 GB and at most 12 times as long.
"""

import argparse
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.core.selection import weighted_vote
from rollout.loading.load import load
from rollout.store.folder import Folder
from rollout.store.manifest import Manifest, ensure_manifest
from rollout.store.schema import Record
from rollout.store.shards import ShardLog

SIZES = (100_000, 1_000_000)
SHARD_SAMPLES = 12_000
MOST_BYTES, MOST_RATIO = 2e9, 12


def synthetic_record(index: int, n: int, steps: list[str], rng: random.Random) -> Record:
    skill, samples = rng.betavariate(0.7, 0.7), []
    for position in range(n):
        group = 0 if rng.random() < skill else rng.randint(1, 6)
        sample = Sample((position,), steps=tuple(rng.choices(steps, k=8)), finish_reason="stop")
        sample.text, sample.candidate = "\n\n".join(sample.steps), True
        sample.answer, sample.answer_group, sample.correct = str(group), group, not group
        sample.verdict = "wrong" if group else "correct"
        sample.step_scores = tuple(rng.random() ** (2 if group else 0.5) for _ in sample.steps)
        sample.score, sample.score_status = sample.step_scores[-1], "scored"
        sample.length_tokens = sample.generated_tokens = rng.randint(100, 500)
        sample.prompt_tokens, sample.verifier_tokens = 80, sample.generated_tokens + 80
        samples.append(sample)
    if winner := weighted_vote(samples):
        winner.selected = True
    return Record(Problem(f"p{index}", f"Problem {index}. {rng.choice(steps)}", "0"), samples)


def write_run(path: Path, samples: int, n: int) -> None:
    rng, folder = random.Random(0), Folder(str(path))
    simulated = {"engine": "simulated"}
    config = load({"strategy": {"n": n}, "generator": simulated, "verifier": simulated})
    sizes = {"generator": 10**9, "verifier": 10**9}
    ensure_manifest(folder, replace(Manifest.of(config), parameters=sizes))
    steps = [rng.randbytes(60).hex(" ", 30) for _ in range(10_000)]
    log, problems, step = ShardLog(folder), range(samples // n), max(SHARD_SAMPLES // n, 1)
    for start in problems[::step]:
        log.append([synthetic_record(i, n, steps, rng) for i in problems[start : start + step]])


def time_command(*arguments: str) -> tuple[float, int]:
    """Seconds, and peak resident bytes."""
    command = [sys.executable, "-m", "rollout_jobs", *arguments]
    started = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--n", type=int, default=100, help="samples per problem")
    n, results = parser.parse_args().n, []
    print("| Samples (synthetic) | Problems | Seconds | Peak memory, MB | Page, MB | Show, s |")
    print("|---:" * 6 + "|")
    for samples in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own, since a child's peak starts from its parent's memory.
            writer = multiprocessing.Process(target=write_run, args=(Path(folder), samples, n))
            writer.start()
            writer.join()
            if writer.exitcode:
                sys.exit("the run could not be written")
            results.append(time_command("report", folder))
            shown, _ = time_command("show", folder, "--problem", f"p{samples // n - 1}")
            page = Path(folder, "report.html").stat().st_size
        seconds, peak = results[-1]
        figures = f"{seconds:.1f} | {peak / 1e6:,.0f} | {page / 1e6:.1f} | {shown:.1f}"
        print(f"| {samples:,} | {samples // n:,} | {figures} |", flush=True)
    ratio = results[1][0] / results[0][0]
    print(f"\nTen times the samples took {ratio:.1f} times as long.")
    return 0 if results[1][1] < MOST_BYTES and ratio <= MOST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
