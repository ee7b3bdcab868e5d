"""Solutions that come with a problem, to be labelled."""

from typing import Any

from rollout.core.problem import Solution
from rollout.errors import UsageError
from rollout.problems.row import Row, fold
from rollout.problems.values import cell_text, nested


def read_solutions(row: Row, column: str, has_steps: bool) -> tuple[Solution, ...]:
    cell = row.get(column)
    if row.delimiter and _is_texts(spelled := nested(cell), has_steps):
        cell = spelled
    if not cell or (isinstance(cell, str) and not cell.strip()):
        raise UsageError(f'no solution in column "{column}"')
    if not has_steps and fold(column) == "steps" and isinstance(cell, list):
        raise UsageError(f"each step would count as a solution; set problems.steps_column={column}")
    if has_steps and _is_texts(cell, or_lists=True):
        lists = [cell] if isinstance(cell[0], str) else cell
        divided = [tuple(map(cell_text, steps)) for steps in lists]
        return tuple(Solution("\n\n".join(steps), steps) for steps in divided)
    if not has_steps and (isinstance(cell, str) or _is_texts(cell, or_lists=False)):
        return tuple(
            Solution(cell_text(text)) for text in ([cell] if isinstance(cell, str) else cell)
        )
    raise UsageError(
        f'column "{column}" has the wrong shape: problems.solutions_column takes a text or a list '
        "of texts, and problems.steps_column a list of steps or a list of such lists"
    )


def _is_texts(cell: Any, or_lists: bool) -> bool:
    if not isinstance(cell, list) or not cell:
        return False
    return all(isinstance(item, str) for item in cell) or (
        or_lists and all(_is_texts(item, or_lists=False) for item in cell)
    )
