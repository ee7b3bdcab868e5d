"""The process of one job. It saves each turn as it ends, and the cause if it fails."""

import sys
import traceback
from pathlib import Path

from benchmarks.gpu.parts import PARTS, PREPARE, prepare
from benchmarks.gpu.trial import Outcome, Trial


def carry_out(trial: Trial, job: str) -> None:
    outcome = Outcome()
    try:
        if job == PREPARE:
            prepare(trial)
            return
        for side, turn in PARTS[trial.part].jobs[job](trial):
            print(f"{side}: {turn}", flush=True)
            outcome.turns.setdefault(side, []).append(turn)
            trial.save(job, outcome)
    except BaseException as error:
        cause = traceback.format_exception_only(error)[0]
        outcome.failure = str(error) if isinstance(error, SystemExit) else cause
        trial.save(job, outcome)
        raise


if __name__ == "__main__":
    root, part, small, until, real_model, turns, job = sys.argv[1:]
    carry_out(Trial(Path(root), part, small == "1", float(until), real_model, int(turns)), job)
