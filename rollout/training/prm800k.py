"""PRM800K's step ratings, which people gave (Lightman et al., 2023). Neutral counts as good."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rollout.problems.row import Row
from rollout.problems.values import clean
from rollout.training.examples import LabelledSteps

_TARGETS = {-1: 0.0, 0: 1.0, 1: 1.0, None: None}


def read_prm800k(row: Row, skipped: Counter[str]) -> Iterator[LabelledSteps]:
    """The path that the labeller took, and each rated step that branches off it.

    A branch has a target only on its own step, so that every rating counts once.
    """
    try:
        if row.get("is_quality_control_question") or row.get("is_initial_screening_question"):
            skipped["a test of the labeller"] += 1
        elif row.values["label"]["finish_reason"] == "bad_problem":
            skipped["marked as a bad problem"] += 1
        else:
            problem = clean(row.values["question"]["problem"]).strip()
            yield from _examples(problem, row.values["label"]["steps"])
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise row.error(f"not in PRM800K's format ({error!r})") from error


def _examples(problem: str, steps: list[dict[str, Any]]) -> Iterator[LabelledSteps]:
    path: list[str] = []
    targets: list[float | None] = []
    for step in steps:
        offered, index = step["completions"] or [], step["chosen_completion"]
        taken = step["human_completion"] if index is None else offered[index]
        target = 1.0 if index is None else _target(offered[index])
        if taken is None:  # The path ends, as a rule at its first error.
            taken = next((c for c in offered if _target(c) == 0), None)
            target = 0.0
        for other in offered:
            if other is not taken and _text(other) and _target(other) is not None:
                before = (None,) * len(path)
                yield LabelledSteps(problem, (*path, _text(other)), (*before, _target(other)))
        if taken is None:
            break
        if _text(taken):
            path.append(_text(taken))
            targets.append(target)
        if target == 0:
            break
    if path:
        yield LabelledSteps(problem, tuple(path), tuple(targets))


def _text(completion: dict[str, Any]) -> str:
    return clean(completion["text"]).strip()


def _target(completion: dict[str, Any]) -> float | None:
    return None if completion.get("flagged") else _TARGETS[completion["rating"]]
