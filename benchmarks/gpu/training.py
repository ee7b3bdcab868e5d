"""One step of `rollout train` on a process verifier, with every weight trained."""

import json
import subprocess
import sys

from benchmarks.gpu.trial import Trial, Turns
from benchmarks.gpu.vocabulary import random_steps
from benchmarks.harness import Timed

_ROWS = 32
"""The default batch, and enough for the new head to be fitted first."""


def one_step(trial: Trial) -> Turns:
    """The command itself fails on a loss or a gradient that is not finite."""
    data, output = trial.scratch / "steps.jsonl", trial.scratch / "trained"
    steps = 2 if trial.small else 8
    rows = (
        {
            "prompt": f"Problem {row}",
            "completions": random_steps(steps, row),
            "labels": [step < row % (steps + 1) for step in range(steps)],
        }
        for row in range(_ROWS)
    )
    data.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    settings = {
        "model": json.dumps(trial.model("verifier")),
        "data": json.dumps(str(data)),
        "output": json.dumps(str(output)),
        "training.steps": 1,
        "training.warmup": 0,  # Or the only step's learning rate would be 0.
        "training.gpus": 0 if trial.setup().simulated else 1,
    }
    command = [
        sys.executable,
        "-m",
        "rollout_jobs",
        "train",
        *(f"{k}={v}" for k, v in settings.items()),
    ]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    print(done.stderr, file=sys.stderr)
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise SystemExit(f"rollout train ended with status {done.returncode}: {last_line}")
    result = json.loads((output / "training.json").read_text())
    [loss] = result["losses"]
    yield "train", Timed(result["rows"], "rows", result["seconds"], output=loss)
