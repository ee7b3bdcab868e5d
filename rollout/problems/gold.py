"""The gold in a cell, which may hold a bare answer or a whole worked solution."""

import re
from typing import Any

from rollout.base.errors import UsageError
from rollout.core.boxes import last_box
from rollout.problems.row import Row
from rollout.problems.values import cell_text, gold_text, nested

# What a spreadsheet makes of 1/2, of a number of twelve digits or more, and of a failed formula.
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SPREADSHEET_DAMAGE = re.compile(
    rf"\d\d?(-|\. ){_MONTH}(-\d+)?|{_MONTH}-\d\d|\d\d?/\d\d?/(20)?\d\d"
    r"|-?\d[.,]\d{4,5}E\+[1-9]\d+"
    r"|#(NAME\?|VALUE!|REF!|DIV/0!|NUM!|N/A|#{3,})"
)
_ACCOUNTING_NEGATIVE = re.compile(r"\((\d+|\d{1,3}(,\d{3})+(?=\.))(\.\d+)?\)|\d[\d.,]*-")
# How R, pandas and databases write an empty cell.
_MISSING = frozenset({"NA", "N/A", "NaN", "nan", "NULL", "null", "\\N"})


def read_gold(row: Row, value: Any, decimal_mark: str | None = None) -> str | None:
    """The gold in `value`, a cell of `row`: what follows `####`, else the last box, else all."""
    if row.delimiter:
        value = _typed(row, cell_text(value))
    if isinstance(value, str) and (marked := marked_answer(value)) is not None:
        return gold_text(marked)
    try:
        return gold_text(value, decimal_mark or (None if row.delimiter == ";" else "point"))
    except UsageError as error:
        raise row.error(str(error)) from error


def solution_gold(row: Row, value: Any, decimal_mark: str | None) -> str | None:
    """As `read_gold`, but prose that marks no answer has no gold."""
    if isinstance(value, str) and len(value.split(maxsplit=1)) > 1:
        return gold_text(marked_answer(value))
    return read_gold(row, value, decimal_mark)


def marked_answer(solution: str) -> str | None:
    text = cell_text(solution)
    _, marker, rest = text.rpartition("####")
    # With more lines after it, the marker is a Markdown heading.
    if marker and "\n" not in (rest := rest.strip()):
        return last_box(rest) or rest
    return last_box(text)


def _typed(row: Row, cell: str) -> Any:
    """What a cell of CSV stood for before it was written as text."""
    if _SPREADSHEET_DAMAGE.fullmatch(cell):
        raise row.error(
            f'the gold "{cell}" looks rewritten by a spreadsheet; format the column as text and '
            "enter it again, or save the file as JSONL"
        )
    if _ACCOUNTING_NEGATIVE.fullmatch(cell):
        raise row.error(
            f'the gold "{cell}" may be a spreadsheet\'s way to show a negative number; write the '
            "plain number, with any minus sign in front"
        )
    if cell in _MISSING:
        return None
    return nested(cell) if cell.startswith(("['", '["')) else cell
