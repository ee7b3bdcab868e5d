"""`rollout grade`."""

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from rollout.errors import UsageError
from rollout_jobs.commands.options import add_settings

if TYPE_CHECKING:
    from rollout.config.grader import GraderConfig

SUMMARY = "Grade a file of gold and output, or grade a run again into a new one."
USAGE = "FILE [key=value ...] | RUN output=NEW [key=value ...]"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE|RUN")
    add_settings(parser)


def main(options: Namespace) -> int:
    from rollout.config.settings import read_settings
    from rollout.loading.load import load
    from rollout.store.run_as_input import is_run

    if is_run(options.path):
        return _grade_run(options.path, read_settings(options.settings))
    config = load(read_settings(options.settings))
    if config.output:
        raise UsageError(
            f"output: {options.path} is not a run; a file's rows go to standard output"
        )
    if config.judge or config.grader.rubric or config.grader.name == "judge":
        raise UsageError(
            "a judge grades only runs, so that no judgement is paid for twice. Make one with "
            "`rollout import FILE grader.name=none output=RUN --completions output`, and then use "
            "`rollout grade RUN output=NEW grader.name=judge judge.model=MODEL`"
        )
    return print_graded(options.path, config.grader)


def _grade_run(path: str, settings: dict[str, Any]) -> int:
    from rollout.runs.rescore import prepare_revisit
    from rollout.store.run import Run
    from rollout_jobs.commands.executing import execute, has_gpus

    return execute(prepare_revisit(Run(path), "grade", settings, has_gpus))


def print_graded(path: str, config: "GraderConfig") -> int:
    """Print each row with its answer and verdict. Gives 1 if some row could not be judged."""
    from rollout.grading.outputs_file import GradedRow, grade_file
    from rollout.problems.values import to_json

    def print_row(row: GradedRow) -> None:
        if row.error is not None:
            print(f"{row.where}: {row.error}", file=sys.stderr)
        print(to_json(row.values))

    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")  # JSONL is UTF-8 in every locale.
    verdicts = grade_file(path, config, print_row)
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    judged = verdicts.total() - sum(verdicts[name] for name in ("no_gold", "no_reply", "error"))
    accuracy = f"; accuracy {verdicts['correct'] / judged:.1%}" if judged else ""
    if verdicts["undecided"]:
        accuracy += f", undecided {verdicts['undecided'] / judged:.1%}"
    print(f"{verdicts.total():,} graded: {counts}{accuracy}", file=sys.stderr)
    return 1 if verdicts["error"] else 0
