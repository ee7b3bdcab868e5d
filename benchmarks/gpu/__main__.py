import argparse
import os
import shutil
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import gpu
from benchmarks.gpu.parts import PARTS, PREPARE
from benchmarks.gpu.process import run_job
from benchmarks.gpu.table import is_skipped, rows_of, table
from benchmarks.gpu.trial import PAIRS, Trial

SECONDS = 540
_CLEANING_SECONDS = 15
_CLOSING_SECONDS = 25
"""For a job's engines to shut down, after its last turn."""
_LEEWAY = 4 / 3
"""How far a job may overrun its share of the time, as the first one fills vLLM's caches."""


def run_part(trial: Trial, seconds: float) -> None:
    """Its jobs have the GPU one after another, and each runs whatever became of the others."""
    deadline = time.time() + seconds - _CLEANING_SECONDS
    if trial.folder.exists():
        shutil.rmtree(trial.folder)
    trial.folder.mkdir(parents=True)
    jobs = list(PARTS[trial.part].jobs)
    try:
        if not run_job(trial, PREPARE, deadline) or is_skipped(trial):
            return
        for index, job in enumerate(jobs):
            now = time.time()
            share = (deadline - now) / (len(jobs) - index)
            until = now + share - _CLOSING_SECONDS
            run_job(replace(trial, until=until), job, min(now + share * _LEEWAY, deadline))
    finally:
        shutil.rmtree(trial.scratch, ignore_errors=True)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=gpu.__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default, all")
    add("--folder", type=Path, default="runs", help="to hold gpu-benchmark/; default: %(default)s")
    add("--seconds", type=float, default=SECONDS, help="for each part; default: %(default)s")
    add("--turns", type=int, default=PAIRS, help="the most for each side; default: %(default)s")
    add("--small", action="store_true", help="do very little work, to see that everything starts")
    add("--model", type=Path, metavar="FOLDER", help="a real reasoning model, for speculation")
    add("--simulate", type=float, metavar="SPEED", help="use the simulated card; 1 is real time")
    add("--table", action="store_true", help="only print what is saved")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no part is called {min(unknown)}; choose from {', '.join(PARTS)}")
    return args


def main() -> int:
    args = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the jobs are ended too.
    if args.simulate:
        from tests.support import card

        os.environ.update(card.environment(speed=args.simulate))
    trials = {
        part: Trial(args.folder.resolve(), part, args.small, turns=args.turns) for part in PARTS
    }
    if args.model:
        trials["speculation"] = replace(trials["speculation"], real_model=str(args.model.resolve()))
    asked = [] if args.table else [trials[part] for part in args.parts or PARTS]
    try:
        for trial in asked:
            run_part(trial, args.seconds)
    except KeyboardInterrupt:
        return 130
    finally:
        print(table(trials.values()))
    return int(any(row.failed for trial in asked for row in rows_of(trial)))


if __name__ == "__main__":
    sys.exit(main())
