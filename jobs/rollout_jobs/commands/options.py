"""The options that several commands share."""

from argparse import ArgumentParser

SETTINGS = "[RECIPE] [key=value ...]"
RUN_SETTINGS = "[RECIPE | RUN] [key=value ...]"


def add_settings(parser: ArgumentParser) -> None:
    example = "such as seed=1; `rollout run --help` lists a run's keys"
    parser.add_argument("settings", nargs="*", default=[], metavar="key=value", help=example)


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
