"""`rollout problems`: print problems as a run will read them."""

import json
import os
import sys

from rollout.config.problems import ProblemsConfig
from rollout.problems import read_problems


def print_problems(config: ProblemsConfig, seed: int) -> int:
    """Print JSONL of id, problem and gold, and give the exit status."""
    try:
        for problem in read_problems(config, seed):
            print(json.dumps({"id": problem.id, "problem": problem.text, "gold": problem.gold}))
        sys.stdout.flush()
    except BrokenPipeError:
        # `head` has seen enough. Python flushes once more at exit, which must not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
