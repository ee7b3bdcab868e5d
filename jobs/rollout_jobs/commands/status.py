"""`rollout status`, and the closing table of a run."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from rollout_jobs.commands.options import add_json

if TYPE_CHECKING:
    from rollout.store.run import Run
    from rollout.store.status import Status

SUMMARY = "Print the progress and results of a run, or of a sweep."
USAGE = "RUN [--json]"

_FAILURES_SHOWN = 5


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="RUN")
    add_json(parser)


def main(options: Namespace) -> int:
    from rollout.base.locations import absolute
    from rollout.store.sweep_folder import runs_in

    runs = runs_in(options.path)
    if runs[0].path == absolute(options.path):
        print_status(runs[0], options.json)
    else:
        print_sweep([run.status() for run in runs], options.json)
    return 0


def print_sweep(statuses: Sequence["Status"], as_json: bool = False) -> None:
    from rollout.analysis.table import Table
    from rollout_jobs.console import print_table

    if as_json:
        print(json.dumps([asdict(status) for status in statuses], indent=2))
        return
    rows = [
        [
            status.run.rpartition("/")[2] + (" (simulated)" if status.simulated else ""),
            status.state,
            f"{status.problems_done:,} of {status.problems_total:,}",
            f"{status.problems_failed:,}",
            f"{status.accuracy['selected']:.1%}" if "selected" in status.accuracy else "-",
            f"{status.spent_tokens:,}",
        ]
        for status in statuses
    ]
    header = ["Run", "State", "Problems", "Failed", "Accuracy", "Tokens spent"]
    print_table(Table("The runs that the sweep has begun", header, rows, labels=2))


def print_status(run: "Run", as_json: bool = False) -> "Status":
    from rich.table import Table
    from rich.text import Text

    from rollout_jobs.console import Console

    status = run.status()
    if as_json:
        print(json.dumps(asdict(status), indent=2))
        return status
    console = Console(highlight=False)
    simulated = ", simulated" if status.simulated else ""
    console.print(Text(f"{status.run} ({status.strategy}{simulated})", "bold"), soft_wrap=True)
    table = Table(box=None, show_header=False)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in _rows(status):
        table.add_row(name, Text(value))
    console.print(table)
    for failure in run.failures()[:_FAILURES_SHOWN] if status.problems_failed else ():
        # As JSON, so that nothing in a user's or a model's text can steer the terminal.
        said = json.dumps(f"{failure.problem_id}: {failure.error}: {failure.message}")
        console.print(Text(f"failed: {said[1:-1]}"), soft_wrap=True)
    if status.problems_failed > _FAILURES_SHOWN:
        console.print(Text(f"The other failures are in {status.run}/errors/"), soft_wrap=True)
    return status


def _rows(status: "Status") -> Iterator[tuple[str, str]]:
    why = status.stopped or status.incomplete
    yield "State", status.state + (f": {why}" if why else "")
    done = f"{status.problems_done:,} of {status.problems_total:,} done"
    yield "Problems", f"{done}, {status.problems_failed:,} failed"
    for method, accuracy in status.accuracy.items():
        yield f"Accuracy, {method.replace('_', ' ')}", f"{accuracy:.1%}"
    if 0 < status.problems_graded < status.problems_done:
        yield "Accuracy is over", f"the {status.problems_graded:,} problems with a gold"
    yield "Solutions", f"{status.solutions:,}"
    rates = {
        "Cut off": status.cut_off_rate,
        "Cut off in a loop": status.looped_rate or None,
        "Unanswered": status.unanswered_rate,
        "Undecided": status.undecided_rate,
        "Duplicates": status.duplicate_rate,
        "Unscored": status.unscored_rate,
        "Rollouts cut off": status.rollout_cut_off_rate,
    }
    yield from ((name, f"{rate:.1%}") for name, rate in rates.items() if rate is not None)
    if any(status.step_labels.values()):
        yield "Step labels", ", ".join(f"{n:,} {kind}" for kind, n in status.step_labels.items())
    if status.grader_timeouts:
        yield "Grader timeouts", f"{status.grader_timeouts:,}"
    if status.special_tokens:
        cure = "if these are reasoning tags, set generator.reasoning_tags"
        yield (
            "Unknown special tokens",
            f"in {status.special_tokens:,} solutions, unlabelled; {cure}",
        )
    if status.depth_limited:
        yield "At the depth limit", f"{status.depth_limited:,}"
    reused = f" ({status.reused_tokens:,} reused)" if status.reused_tokens else ""
    generated = "unknown" if status.generated_tokens is None else f"{status.generated_tokens:,}"
    yield "Generated tokens", generated + reused
    if status.prompt_tokens:
        yield "Prompt tokens", f"{status.prompt_tokens:,} ({status.cached_tokens:,} cached)"
    if status.verifier_tokens:
        cached = f"{status.verifier_cached_tokens:,} more cached"
        yield "Verifier tokens", f"{status.verifier_tokens:,} ({cached})"
    if status.judge_prompt_tokens or status.judge_generated_tokens:
        read = f"{status.judge_prompt_tokens:,} read"
        yield "Judge tokens", f"{status.judge_generated_tokens:,} generated, {read}"
    for role, served in status.replica_requests.items():
        if len(served) > 1 and role != "grader":
            yield f"Requests by {role}", ", ".join(f"{count:,}" for count in served)
    for role, context in status.contexts.items():
        yield f"Context, {role}", f"{context:,} tokens"
    gpus = f", {status.gpu_hours:,.3f} GPU-hours" if status.gpu_hours else ""
    yield "Time", f"{status.seconds:,.0f} s{gpus}"
