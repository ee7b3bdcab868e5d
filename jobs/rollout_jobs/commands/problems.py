"""`rollout problems`."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from rollout_jobs.commands.options import add_settings

SUMMARY = "Print problems as they will be read."
USAGE = "FILE [key=value ...]"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE")
    add_settings(parser)


def main(options: Namespace) -> int:
    from rollout.config.settings import read_settings
    from rollout.grading.golds import end_checks
    from rollout.loading.load import load
    from rollout.problems import read_problems
    from rollout.prompts import users_columns
    from rollout.runs.gold_check import GoldCheck

    config = load(read_settings(options.settings))
    golds, problems = GoldCheck(config), replace(config.problems, path=options.path)
    try:
        for problem in read_problems(problems, config.seed, users_columns(config.prompts)):
            line = {"id": problem.id, "problem": problem.text, "gold": problem.gold}
            reason = golds.reason(problem)
            print(json.dumps(line | ({"ungradable": reason} if reason else {})))
    finally:
        end_checks()
    golds.warn()
    return 0
