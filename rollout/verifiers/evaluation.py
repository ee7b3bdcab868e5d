"""ProcessBench's measure of a verifier (Zheng et al., 2024): does it find the first wrong step?"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import harmonic_mean

from rollout.core.scoring import ScoreRequest, Scores
from rollout.errors import UsageError
from rollout.problems.rows import Row, read_rows

ALL_CORRECT = -1


@dataclass(frozen=True)
class Labelled:
    request: ScoreRequest
    label: int
    """The index of the first wrong step, from 0, or `ALL_CORRECT`."""


@dataclass(frozen=True)
class Evaluation:
    threshold: float
    erroneous: int
    correct: int
    unscored: int
    """Solutions that were too long or got no verdict. Each counts as a miss in its group."""
    erroneous_accuracy: float | None
    correct_accuracy: float | None
    f1: float | None
    """The harmonic mean of the two accuracies. None if either group is empty."""


def read_labelled(path: str) -> list[Labelled]:
    if not (solutions := [_labelled(row) for row in read_rows(path)]):
        raise UsageError(f"{path}: holds no rows")
    return solutions


def _labelled(row: Row) -> Labelled:
    for column in ("problem", "steps", "label"):
        if column not in row.values:
            raise row.error(f'no column "{column}". {row.listing()}')
    problem, steps, label = (row.values[column] for column in ("problem", "steps", "label"))
    if not _is_text(problem):
        raise row.error('no text in column "problem"')
    if not isinstance(steps, list) or not steps:
        raise row.error('"steps" must be a list of texts, in a JSON, JSONL or Parquet file')
    for index, step in enumerate(steps):
        if not _is_text(step):
            raise row.error(f'no text at index {index} of "steps"')
    if isinstance(label, bool) or label not in range(ALL_CORRECT, len(steps)):
        meaning = f"the index of the first wrong step (0 to {len(steps) - 1}), or -1 for none"
        raise row.error(f'"label" must be {meaning}, not {label!r}')
    return Labelled(ScoreRequest(problem, tuple(step.strip() for step in steps)), int(label))


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def first_wrong(step_scores: Sequence[float], threshold: float) -> int:
    return next((i for i, score in enumerate(step_scores) if score < threshold), ALL_CORRECT)


def measure(labels: Sequence[int], results: Sequence[Scores], threshold: float) -> Evaluation:
    """A step is called wrong if its score is below `threshold`."""
    erroneous: list[bool] = []
    correct: list[bool] = []
    for label, result in zip(labels, results, strict=True):
        if result.status == "scored" and result.step_scores is None:
            fix = "use a process reward model, or a judge with verifier.level=step"
            raise UsageError(f"the verifier scores only whole solutions; {fix}")
        found = result.step_scores and first_wrong(result.step_scores, threshold)
        (correct if label == ALL_CORRECT else erroneous).append(found == label)
    accuracies = [sum(hits) / len(hits) if hits else None for hits in (erroneous, correct)]
    measured = [accuracy for accuracy in accuracies if accuracy is not None]
    return Evaluation(
        threshold=threshold,
        erroneous=len(erroneous),
        correct=len(correct),
        unscored=sum(result.status != "scored" for result in results),
        erroneous_accuracy=accuracies[0],
        correct_accuracy=accuracies[1],
        f1=float(harmonic_mean(measured)) if len(measured) == 2 else None,
    )
