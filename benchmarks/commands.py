"""Seconds and memory of every command and Python call, on a small and a large input (simulated).

    python -m benchmarks.commands [--small 12] [--large 5000] [--folder DIR] [NAME ...]

The sizes are in problems, and each gets 8 samples. A NAME is a command, `python` or `python-local`.
Memory is the peak of the largest process, and never less than this script's own. Give the parts of
one table the same `--folder`: it keeps the inputs, and the runs that others read. It needs Linux.
"""

import argparse
import asyncio
import csv
import itertools
import json
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import rollout
from benchmarks.scale import ROLLOUT
from rollout.problems import arithmetic

SAMPLES = 8
MODELS = "generator.engine=simulated verifier.engine=simulated"
SOLVING = f"problems.path=problems.csv {MODELS}"
COMMANDS = {
    "help": "--help",
    "problems": "problems problems.csv",
    "plan": f"plan {SOLVING} strategy.n={SAMPLES}",
    "run": f"run {SOLVING} strategy.n={SAMPLES} output=run",
    "run, finished": "run run",
    "sweep": "sweep sweep.yaml output=sweep",
    "status": "status run",
    "show": "show run --verdict wrong",
    "report": "report run",
    "report, of a sweep": "report sweep",
    "fit": "fit run --to NEW/policy.yaml",
    "export": "export run --format sft --to NEW",
    "export, of pairs": "export run --format preference --to NEW",
    "import": "import samples.jsonl output=NEW",
    "grade": "grade run output=NEW",
    "grade, of a file": "grade outputs.jsonl",
    "score": "score run verifier.engine=simulated verifier.simulation.noise=2 output=NEW",
    "evaluate": "evaluate steps.jsonl verifier.engine=simulated",
}
"""`NEW` stands for a fresh folder. `run` and `sweep` are written by the commands of those names."""
NOT_TIMED = {
    "train": "its time is a real model's, and no trainer is simulated",
    "self-train": "it trains",
    "submit": "it needs a cluster",
}
SWEEP = """\
problems: {path: problems.csv}
generator: {engine: simulated}
strategy:
  sweep: [{name: best_of_n, n: 4}, {name: revision, chains: 1, length: 2}]
"""


class Measured(NamedTuple):
    seconds: float
    kilobytes: int

    def __str__(self) -> str:
        return f"{self.seconds:>9.2f} s {self.kilobytes / 1024:>6,.0f} MB"


def write_inputs(folder: Path, size: int) -> None:
    """Word problems, with solutions of which every third ends in a wrong answer."""
    folder.mkdir(parents=True)
    (folder / "sweep.yaml").write_text(SWEEP)
    with (
        open(folder / "problems.csv", "w", newline="") as problems,
        open(folder / "samples.jsonl", "w") as samples,
        open(folder / "outputs.jsonl", "w") as outputs,
        open(folder / "steps.jsonl", "w") as labelled,
    ):
        table = csv.writer(problems)
        table.writerow(["id", "question", "answer"])
        for problem in itertools.islice(arithmetic.generate(size, 3, 9), size):
            table.writerow([problem.id, problem.text, problem.gold])
            calculation = arithmetic.parse(problem.text)
            steps = [f"That leaves it with a total = {value}." for value in calculation.values]
            answers = [int(problem.gold) + (index % 3 == 2) for index in range(SAMPLES)]
            texts = ["\n\n".join([*steps, f"The answer is {answer}."]) for answer in answers]
            row = {"id": problem.id, "problem": problem.text, "answer": problem.gold}
            print(json.dumps(row | {"completions": texts}), file=samples)
            print(json.dumps(row | {"steps": steps, "label": -1}), file=labelled)
            for text in texts:
                print(json.dumps({"gold": problem.gold, "output": text}), file=outputs)


def time_command(name: str, folder: Path) -> Measured:
    words = COMMANDS[name].split()
    for source in {"run", "sweep"}.intersection(words[1:]):
        if not (folder / source).exists():
            time_command(source, folder)
    if name in ("run", "sweep"):
        shutil.rmtree(folder / name, ignore_errors=True)
    with tempfile.TemporaryDirectory() as new, tempfile.TemporaryFile("w+") as errors:
        command = [ROLLOUT, *(word.replace("NEW", new) for word in words)]
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{errors.read()}{name} ended with status {process.returncode}")
    return Measured(seconds, usage.ru_maxrss)


def time_calls(folder: Path, local: bool) -> dict[str, Measured]:
    """The calls of docs/python.md, one after another. Memory is the peak so far."""
    measured = {}

    def timed(name: str, call: Callable[[], Any]) -> Any:
        began = time.perf_counter()
        result = call()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        measured[name] = Measured(time.perf_counter() - began, peak)
        return result

    path = folder / "problems.csv"
    with open(path, newline="") as file:
        problems = list(csv.DictReader(file))
    settings = "generator.engine=simulated", f"strategy.n={SAMPLES}"
    session = timed("Session", lambda: rollout.Session(*settings, local=local))
    with session, tempfile.TemporaryDirectory() as new:
        run = timed("solve, a list", lambda: session.solve(problems))
        timed("asolve, a path", lambda: asyncio.run(session.asolve(path, seed=1)))
        timed("close", session.close)
        if local:
            return {f"{name} (local)": each for name, each in measured.items()}
        timed("open, status", lambda: rollout.open(run.path).status())
        timed("failures", run.failures)
        timed("table, to_pandas", lambda: run.table().to_pandas())
        timed("rollout.export", lambda: rollout.export(run, format="sft", to=f"{new}/sft"))
        timed("rollout.report", lambda: rollout.report(run))
        settings += f"problems.path={path}", f"output={new}/run"
        timed("rollout.run", lambda: rollout.run(*settings))
    return measured


def rows(part: str, folders: list[Path]) -> Iterator[tuple[str, str]]:
    if part in NOT_TIMED:
        yield part, f"    not timed: {NOT_TIMED[part]}"
    for name in COMMANDS:
        if name.partition(",")[0] == part:
            yield name, "".join(str(time_command(name, folder)) for folder in folders)
    if part.startswith("python"):
        spawning = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawning, max_tasks_per_child=1) as fresh:
            small, large = fresh.map(time_calls, folders, [part == "python-local"] * 2)
        yield from ((name, f"{small[name]}{large[name]}") for name in small)


def main() -> None:
    parts = [*(name for name in COMMANDS if "," not in name), *NOT_TIMED, "python", "python-local"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument("--small", type=int, default=12, help="at least 10, which `fit` needs")
    parser.add_argument("--large", type=int, default=5000)
    parser.add_argument("--folder", help="by default, a temporary one")
    options = parser.parse_args()
    if unknown := set(options.names) - set(parts):
        parser.error(f"no part is called {min(unknown)}; choose from {', '.join(parts)}")
    sizes = options.small, options.large
    with tempfile.TemporaryDirectory() as temporary:
        folders = [Path(options.folder or temporary, str(size)).absolute() for size in sizes]
        for folder, size in zip(folders, sizes, strict=True):
            if not folder.exists():
                write_inputs(folder, size)
        print(f"{'Simulated':<24}" + "".join(f"{size:>12,} problems" for size in sizes))
        for part in options.names or parts:
            for name, figures in rows(part, folders):
                print(f"{name:<24}{figures}", flush=True)


if __name__ == "__main__":
    main()
