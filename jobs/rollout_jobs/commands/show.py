"""`rollout show`."""

import itertools
import json
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, get_args

from rollout_jobs.commands.options import add_json

if TYPE_CHECKING:
    from rollout.core.sample import Sample
    from rollout.store.finding import Conditions
    from rollout.store.run import Run

SUMMARY = "Print problems with their samples, verdicts, scores and step labels."
USAGE = "RUN [--problem ID] [--verdict V] [--finish-reason R] [options]"

_PROBLEMS, _SAMPLES = 3, 4


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="RUN")
    add("--problem", action="append", metavar="ID", help="with all its samples; may be repeated")
    add("--verdict", action="append", metavar="V", help="such as wrong; may be repeated")
    add("--finish-reason", action="append", metavar="R", help="such as length; may be repeated")
    add("--problems", type=int, metavar="N", help=f"how many; default: {_PROBLEMS}")
    add("--samples", type=int, metavar="N", help=f"how many of each; default: {_SAMPLES}")
    add("--full", action="store_true", help="fold no text")
    add_json(parser)


def main(options: Namespace) -> int:
    from rollout.base.checks import within
    from rollout.errors import UsageError
    from rollout.store.finding import find_problems
    from rollout.store.schema import Record, to_table
    from rollout.store.sweep_folder import one_run
    from rollout_jobs.samples import print_problem

    within("--problems", options.problems, 1)
    within("--samples", options.samples, 1)
    run, conditions = one_run(options.path), _conditions(options)
    named = set(options.problem or ())
    count = options.problems or len(named) or _PROBLEMS
    each = options.samples or (None if named else _SAMPLES)
    found = find_problems(run.folder, conditions | ({"problem_id": named} if named else {}))
    shown = set()
    for record in itertools.islice(found, count):
        shown.add(record.problem.id)
        chosen = _matching(record.samples, conditions)[:each]
        if options.json:
            for row in to_table([Record(record.problem, chosen)]).to_pylist():
                print(json.dumps(row))
        else:
            print_problem(record, chosen, options.full)
    if not shown or (len(shown) < count and named - shown):
        raise UsageError(_why_none(run, conditions, named - shown))
    return 0


def _conditions(options: Namespace) -> dict[str, list[str]]:
    from rollout.base.checks import one_of
    from rollout.core.generation import Finish
    from rollout.core.grading import Verdict

    for verdict in options.verdict or ():
        one_of("--verdict", verdict, get_args(Verdict))
    for reason in options.finish_reason or ():
        one_of("--finish-reason", reason, get_args(Finish))
    given = {"verdict": options.verdict, "finish_reason": options.finish_reason}
    return {column: values for column, values in given.items() if values}


def _matching(samples: list["Sample"], conditions: "Conditions") -> list["Sample"]:
    """The selected one first. A search's steps are in its solutions, so they are left out."""
    if not conditions:
        samples = [sample for sample in samples if sample.kind != "step"] or samples
    for column, values in conditions.items():
        samples = [sample for sample in samples if getattr(sample, column) in values]
    return sorted(samples, key=lambda sample: not sample.selected)


def _why_none(run: "Run", conditions: "Conditions", missing: set[str]) -> str:
    wanted = [f"the {k.replace('_', ' ')} {' or '.join(v)}" for k, v in conditions.items()]
    having = f" has a sample with {' and '.join(wanted)}" if wanted else ""
    if missing:
        ids = f"`rollout problems {run.path}` lists the ids"
        return f'{run.path}: no finished problem "{min(missing)}"{having}; {ids}'
    return f"{run.path}: no problem{having or ' is finished yet'}"
