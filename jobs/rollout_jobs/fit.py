"""`rollout fit`: a compute-optimal policy from finished runs, with its cross-validated figures."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rollout.analysis.policy_fit import FOLDS, METHODS, Fit, fit
from rollout.analysis.policy_outcomes import read_outcomes
from rollout.base.errors import StorageError, UsageError
from rollout.base.locations import absolute
from rollout.store.folder import Folder
from rollout.store.run import Run
from rollout.strategies.policy import describe, to_yaml


def fit_policy(runs: Sequence[Run], to: str, max_probe: int, bins: int, as_json: bool) -> None:
    parent, name = os.path.split(absolute(to))
    if not name.endswith((".yaml", ".yml")):
        raise UsageError(f"--to: a policy is a .yaml file, not {to}")
    if (old := Folder(parent).read(name)) and b"\nbudgets:" not in old:
        raise UsageError(f"--to: {to} exists and is not a policy; name another file")
    fitted = fit(read_outcomes(runs, max_probe), bins)
    try:
        Folder(parent).put(name, to_yaml(fitted.policy).encode())
    except StorageError as error:
        raise UsageError(f"cannot write the policy: {error}") from error
    if as_json:
        print(json.dumps({"file": absolute(to), **asdict(fitted)}, indent=2))
    else:
        print(*_lines(fitted), f"The policy is in {absolute(to)}", sep="\n")


def _lines(fitted: Fit) -> Iterator[str]:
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
