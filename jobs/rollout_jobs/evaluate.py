"""`rollout evaluate`: how well a verifier finds the first wrong step of labelled solutions."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict

from rollout.base.errors import UsageError
from rollout.core.scoring import ScoreRequest, Scores
from rollout.verifiers.evaluation import Evaluation, measure, read_labelled


def evaluate(
    path: str,
    score: Callable[[Sequence[ScoreRequest]], list[Scores]],
    threshold: float,
    as_json: bool,
) -> int:
    """Check the whole file, call `score` once, and print the result. Returns the exit status."""
    if not 0 < threshold < 1:
        raise UsageError(f"the threshold must be between 0 and 1, not {threshold}")
    solutions = read_labelled(path)
    results = score([solution.request for solution in solutions])
    evaluation = measure([solution.label for solution in solutions], results, threshold)
    print(json.dumps(asdict(evaluation)) if as_json else _table(evaluation))
    return 0


def _table(result: Evaluation) -> str:
    lines = [
        ("First wrong step found", result.erroneous_accuracy, f"of {result.erroneous:,}"),
        ("Correct solutions passed", result.correct_accuracy, f"of {result.correct:,}"),
        ("F1", result.f1, f"a step below {result.threshold:g} is called wrong"),
        (
            "Too long to score",
            result.unscored / (result.erroneous + result.correct),
            f"{result.unscored:,}, counted as misses",
        ),
    ]
    return "\n".join(
        f"{name:<26}{'n/a' if share is None else f'{share:.1%}':>6}  ({note})"
        for name, share, note in lines
    )
