"""Names for the columns that grading adds to a file, so that none replaces one of the user's."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

from rollout.core.grading import Verdict
from rollout.problems.row import Row, fold

ADDED = ("answer", "correct", "answer_rule", "verdict", "grading_error")
IF_GIVEN = ("reward", "feedback")
"""Most graders give neither. Their place, between `answer` and `correct`, marks them as ours."""

_PREFIX = "rollout_"
_VERDICTS = (*get_args(Verdict), "error")


def users_own(row: Row) -> Row:
    """`row` without the columns that an earlier grading added."""
    columns = {fold(column): column for column in row.values}
    if not any(key.endswith(fold("answer_rule")) for key in columns):
        return row
    earlier = {name: _last_taken(name, columns) for name in ADDED}
    verdict = row.values[earlier["verdict"]] if earlier["verdict"] else None
    if not earlier["answer_rule"] or verdict not in _VERDICTS:
        return row
    if verdict != "error" and row.values.get(earlier["grading_error"] or ""):
        del earlier["grading_error"]  # Ours is filled only beside that verdict.
    order = list(row.values)
    if (answer := earlier["answer"]) and (correct := earlier["correct"]):
        between = order[order.index(answer) : order.index(correct)]
        earlier |= {name: _last_taken(name, {fold(c): c for c in between}) for name in IF_GIVEN}
    own = {column: cell for column, cell in row.values.items() if column not in earlier.values()}
    return replace(row, values=own)


def free_names(columns: Iterable[str]) -> dict[str, str]:
    """For each added column, its own name, or that with a prefix if `columns` has it."""
    taken = set(map(fold, columns))
    names = {}
    for name in (*ADDED, *IF_GIVEN):
        names[name] = name
        while fold(names[name]) in taken:
            names[name] = _PREFIX + names[name]
    return names


def _last_taken(name: str, columns: dict[str, str]) -> str | None:
    """The name that `free_names` gave, in a row that has been graded."""
    found = [key for key in columns if re.fullmatch(f"({fold(_PREFIX)})*{fold(name)}", key)]
    return columns[max(found, key=len)] if found else None
