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
    parser.add_argument(
        "--missing-score",
        type=float,
        action="append",
        default=[],
        metavar="NUMBER",
        help="a number that stands for no score, such as -1",
    )
    parser.add_argument("--logits", action="store_true", help="the scores need a sigmoid")
    parser.add_argument(
        "--all-finished", action="store_true", help="no text without a finish reason was cut off"
    )


def main(options: Namespace) -> int:
    from rollout.config.settings import read_settings
    from rollout.runs.importing import prepare_import
    from rollout.store.imported import Columns, Declared
    from rollout_jobs.commands.executing import execute

    columns = Columns(*(getattr(options, name) for name in Columns._fields))
    declared = Declared(tuple(options.missing_score), options.logits, options.all_finished)
    return execute(prepare_import(options.path, columns, read_settings(options.settings), declared))
