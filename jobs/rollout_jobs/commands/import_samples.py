"""`rollout import`."""

from argparse import ArgumentParser, Namespace

from rollout_jobs.commands.options import add_settings

SUMMARY = "Grade samples that were made elsewhere, into a run."
USAGE = "FILE output=RUN [key=value ...] [options]"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE")
    add_settings(parser)
    for name in ("completions", "scores", "completion-tokens", "finish-reasons"):
        usual = f'this list\'s column, if it is not "{name.replace("-", "_")}"'
        parser.add_argument(f"--{name}", metavar="COLUMN", help=usual)


def main(options: Namespace) -> int:
    from rollout.config.settings import read_settings
    from rollout.runs.importing import prepare_import
    from rollout.store.imported import Columns
    from rollout_jobs.commands.executing import execute

    columns = Columns(*(getattr(options, name) for name in Columns._fields))
    return execute(prepare_import(options.path, columns, read_settings(options.settings)))
