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
    from rollout.loading.load import load
    from rollout.problems import read_problems

    config = load(read_settings(options.settings))
    for problem in read_problems(replace(config.problems, path=options.path), config.seed):
        print(json.dumps({"id": problem.id, "problem": problem.text, "gold": problem.gold}))
    return 0
