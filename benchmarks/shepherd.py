"""Math-Shepherd hard labels by binary search, beside N rollouts from every step.

    python -m benchmarks.shepherd

All sides label the same solutions on the same replica. The solutions are sampled beforehand, and
those that were cut off are left out. A step counts once it has a label, measured or inferred.
The sides share their seeds, so labels differ where they are inferred, and not by chance.
The `hard` sides also stop a step's rollouts at the first success, so they need a larger job to fill
a batch.
"""

import contextlib
import functools
import json
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.harness import WARM_UP, Timed, compare, options, report
from benchmarks.runs import LARGER, Runs, Workload
from rollout.store.run import Run

METHODS = {
    "binary": {"labels": "soft", "search": "binary"},
    "hard-binary": {"labels": "hard", "search": "binary"},
    "every-step": {"labels": "soft", "search": "all"},
    "hard-every-step": {"labels": "hard", "search": "all"},
}


class Label(NamedTuple):
    good: bool | None
    inferred: bool


def write_solutions(path: Path, rows: Iterable[dict[str, Any]]) -> dict[str, str]:
    """Gives the `problems` section. Rows have `problem_id`, `problem`, `gold` and `text`."""
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    columns = {"problem_column": "problem", "id_column": "problem_id", "solutions_column": "text"}
    return {"path": str(path), **columns}


class Labelling:
    def __init__(self, workload: Workload, runs: Runs, rollouts: int) -> None:
        self._workload, self._runs, self._rollouts = workload, runs, rollouts
        self._solutions = functools.cache(self._sample)

    @contextlib.contextmanager
    def side(self, method: str):
        self._solutions(WARM_UP)
        yield functools.partial(self._label, method)

    def _sample(self, pair: int) -> dict[str, str]:
        run, _ = self._runs.execute(self._workload.of(pair))
        rows = run.table(["problem_id", "problem", "gold", "text", "finish_reason"]).to_pylist()
        ended = [row for row in rows if row["finish_reason"] == "stop"]
        return write_solutions(Path(self._runs.folder, f"solutions{pair}.jsonl"), ended)

    def _label(self, method: str, pair: int) -> Timed:
        settings = {
            "problems": self._solutions(pair),
            "strategy": {"name": "shepherd", "rollouts": self._rollouts, **METHODS[method]},
        }
        return labelled(*self._runs.execute(self._workload.of(pair, settings)))


def labelled(run: Run, seconds: float) -> Timed:
    rows = run.table(["problem_id", "step_labels", "step_inferred", "correct"]).to_pylist()
    steps = {
        (row["problem_id"], index): Label(*pair)
        for row in rows
        for index, pair in enumerate(zip(row["step_labels"], row["step_inferred"], strict=True))
    }
    labels = {step: label for step, label in steps.items() if label.good is not None}
    counts = (
        f"{run.status().generated_tokens:,} tokens; {len(rows)} solutions, "
        f"{sum(row['correct'] is True for row in rows)} right; {len(steps)} steps, "
        f"{sum(label.good for label in labels.values())} good"
    )
    return Timed(len(labels), "labels", seconds, counts, labels)


def agreement(ours: Timed, theirs: Timed, inferred_only: bool) -> float:
    """Over the steps that both have labelled."""
    return fmean(
        label.good == theirs.output[step].good
        for step, label in ours.output.items()
        if step in theirs.output and (label.inferred or not inferred_only)
    )


def main() -> None:
    args = options(__doc__, engine="vllm", model=LARGER, problems=32, rollouts=4, max_tokens=256)
    workload = Workload(
        args.problems,
        strategy={"n": 1},
        generator={"engine": args.engine, "model": args.model, "max_tokens": args.max_tokens},
        steps={"separator": "\n"},
    )
    with Runs() as runs:
        labelling = Labelling(workload, runs, args.rollouts)
        sides = {method: labelling.side(method) for method in METHODS}
        results = compare(sides, args, {})
    searched = results.get("binary") or results.get("hard-binary")
    if searched and "every-step" in results:
        pairs = list(zip(searched, results["every-step"], strict=True))
        report("agreement on all labels", (agreement(*pair, False) for pair in pairs))
        report("agreement on inferred labels", (agreement(*pair, True) for pair in pairs))


if __name__ == "__main__":
    main()
