"""`rollout problems`."""

import json
from argparse import ArgumentParser, Namespace

from rollout_jobs.commands.options import add_settings

SUMMARY = "Print a file's problems as they will be read, or those of a run or a sweep."
USAGE = "FILE | RUN [key=value ...]"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE")
    add_settings(parser)


def main(options: Namespace) -> int:
    from rollout.grading.golds import end_checks
    from rollout.runs.gold_check import GoldCheck
    from rollout.runs.listing import problems_at

    config, problems = problems_at(options.path, options.settings)
    golds = GoldCheck(config)
    try:
        for problem in problems:
            line = {"id": problem.id, "problem": problem.text, "gold": problem.gold}
            reason = golds.reason(problem)
            print(json.dumps(line | ({"ungradable": reason} if reason else {})))
    finally:
        end_checks()
    golds.warn()
    return 0
