"""`rollout score`."""

from argparse import ArgumentParser, Namespace

from rollout_jobs.commands.options import add_settings

SUMMARY = "Score a run's solutions with another verifier, into a new run."
USAGE = "RUN output=NEW verifier.model=MODEL [key=value ...]"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="RUN")
    add_settings(parser)


def main(options: Namespace) -> int:
    from rollout.config.settings import read_settings
    from rollout.runs.rescore import prepare_revisit
    from rollout.store.run import Run
    from rollout_jobs.commands.executing import execute, has_gpus

    settings = read_settings(options.settings)
    return execute(prepare_revisit(Run(options.path), "score", settings, has_gpus))
