"""`rollout fit`."""

import itertools
import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from rollout_jobs.commands.options import add_json

if TYPE_CHECKING:
    from rollout.analysis.policy_fit import Fit

SUMMARY = "Fit a compute-optimal policy to finished runs."
USAGE = "RUN... --to FILE [--max-probe N] [--bins N] [--json]"


def add_options(parser: ArgumentParser) -> None:
    add_json(parser)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--to", required=True, metavar="FILE", help="where to write the policy")
    parser.add_argument("--max-probe", type=int, default=4, help="samples to gauge difficulty with")
    parser.add_argument("--bins", type=int, default=5, help="levels of difficulty")


def main(options: Namespace) -> int:
    from rollout.base.checks import within
    from rollout.base.locations import absolute
    from rollout.runs.fit import fit_policy
    from rollout.store.run import Run

    within("--max-probe", options.max_probe, 1)
    within("--bins", options.bins, 1, 100)
    runs = [Run(path) for path in options.runs]
    fitted = fit_policy(runs, options.to, options.max_probe, options.bins)
    print_fit(fitted, absolute(options.to), options.json)
    return 0


def print_fit(fitted: "Fit", file: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"file": file, **asdict(fitted)}, indent=2))
    else:
        print(*_lines(fitted), f"The policy is in {file}", sep="\n")


def _lines(fitted: "Fit") -> Iterator[str]:
    from rollout.analysis.policy_fit import FOLDS, METHODS
    from rollout.strategies.policy import describe

    simulated = " (simulated)" if fitted.simulated else ""
    yield f"Accuracy and generated tokens per problem{simulated}, {FOLDS}-fold cross-validated"
    yield (
        f"{fitted.problems:,} problems; {fitted.left_out:,} more lack a gold or are missing from "
        f"a run. An accuracy's standard error is up to {50 / fitted.problems**0.5:.1f} points.\n"
    )
    yield "budget" + "".join(f"{method:>17}" for method in METHODS)
    for budget, figures in itertools.groupby(fitted.figures, lambda figure: figure.budget):
        yield f"{budget:>6}" + "".join(f"{f.accuracy:>8.1%}{f.tokens:>9,.0f}" for f in figures)
    if any(figure.verifier_tokens for figure in fitted.figures):
        yield "\nVerifier tokens per problem, which the budget does not count"
        for budget, figures in itertools.groupby(fitted.figures, lambda figure: figure.budget):
            yield f"{budget:>6}" + "".join(f"{f.verifier_tokens:>17,.0f}" for f in figures)
    yield ""
    yield from (f"{method}: {meaning}" for method, meaning in METHODS.items())
    yield "\nFitted on all problems, from the easiest bin to the hardest:"
    for budget, plan in fitted.policy.budgets.items():
        yield f"{budget:>6}  probe of {plan.probe}: " + " | ".join(map(describe, plan.choices))
