"""The gold in a cell, which may hold a bare answer or a whole worked solution."""

import re
from fractions import Fraction
from typing import Any

from rollout.config.problems import ProblemsConfig
from rollout.core.boxes import boxes, last_box
from rollout.errors import UsageError
from rollout.problems.layout import Layout
from rollout.problems.row import Row, fold
from rollout.problems.values import MISSING, cell_text, gold_text, nested

FAILED_FORMULA = re.compile(r"#(NAME\?|VALUE!|REF!|DIV/0!|NUM!|N/A|#{3,})")
# What a spreadsheet makes of 1/2, of a number of twelve digits or more, and of a failed formula.
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SPREADSHEET_DAMAGE = re.compile(
    rf"\d\d?(-|\. ){_MONTH}(-\d+)?|{_MONTH}-\d\d|\d\d?/\d\d?/(20)?\d\d"
    r"|-?\d[.,]\d{4,5}E\+[1-9]\d+"
    rf"|{FAILED_FORMULA.pattern}"
)
_ACCOUNTING_NEGATIVE = re.compile(r"\((\d+|\d{1,3}(,\d{3})+(?=\.))(\.\d+)?\)|\d[\d.,]*-")
_PLACEHOLDER = re.compile(
    r"""(?ix)\W*(
        proofs? | prove[dn] | not\ ?found | not\ (given|available|provided) | omitted | n/a | tbd
        | todo | see\ (the\ )?(solution|proof|explanation|analysis|above|below)
        | (证明)?(略|见解析|见解答) | 证明
    )\W*"""
)
_UNIT_IN_BRACKETS = re.compile(r"(?<=\d) \([^()\d]+\)")
"""ASDiv's golds read "9 (apples)"."""
_JOINS_BOXES = re.compile(r"(?i)\b(or|and)\b|(?<!\\)[,;]|[或和、\uff0c]")
_PARTS_BOXES = re.compile(
    r"""(?ix)
    [.!?。][\s$] | \n\s*\n  # The sentence ends.
    | \b(not|but|so|thus|hence|therefore|then|which|giving|gives|equivalently|approximately|about)\b
    | \\(approx|implies|Rightarrow)
    """
)
_FRACTION = re.compile(r"(\d*)\s*\\[dt]?frac(?:\{(\d+)\}|(\d))(?:\{([1-9]\d*)\}|([1-9]))")


def row_gold(row: Row, layout: Layout, config: ProblemsConfig) -> str | None:
    """The gold in a row's gold columns, which must agree, or else in its worked solution."""
    mark = config.decimal_mark
    golds = {}
    for column in layout.golds:
        cell = row.get(column)
        if row.delimiter and isinstance(cell, str) and cell.startswith(("['", '["')):
            cell = nested(cell)
        if isinstance(cell, list):
            gold = _list_gold(row, layout, [read_gold(row, item, mark) for item in cell], config)
        else:
            gold = read_gold(row, cell, mark)
        if gold is not None:
            golds[column] = gold
    if len(set(golds.values())) > 1:
        names = ", ".join(f'"{column}"' for column in golds)
        setting = config.setting("gold_column")
        raise row.error(f"columns {names} hold different golds; choose one with {setting}")
    for gold in golds.values():
        is_story = any(fold(column) == "body" for column in layout.before)
        return gold_text(_UNIT_IN_BRACKETS.sub("", gold)) if is_story else gold
    return solution_gold(row, row.get(layout.reference), mark) if layout.reference else None


def is_placeholder(gold: str) -> bool:
    """Whether the text only stands where a gold would, as "proof" does."""
    return bool(_PLACEHOLDER.fullmatch(gold))


def _list_gold(
    row: Row, layout: Layout, items: list[str | None], config: ProblemsConfig
) -> str | None:
    golds = [item for item in items if item is not None]
    if len(golds) < 2:
        return next(iter(golds), None)
    kind = config.list_gold or _stated_kind(row, layout)
    if kind == "ordered":
        return f"[{', '.join(golds)}]"
    if kind == "unordered":
        return ", ".join(golds)
    if kind == "first" or len(set(golds)) == 1:
        return golds[0]
    raise row.error(
        f"the gold is a list of {len(golds)} values, which may be alternatives or parts of one "
        "answer; set problems.list_gold to first, ordered or unordered"
    )


def _stated_kind(row: Row, layout: Layout) -> str | None:
    """What the row itself says of its list, as TheoremQA's and OlympiadBench's do."""
    said = {fold(column): cell_text(cell).lower() for column, cell in row.values.items()}
    if said.get("answertype", "").startswith("list"):
        return "ordered"
    has_options = row.get(layout.choices) if layout.choices else layout.options
    return "unordered" if has_options or said.get("ismultipleanswer") == "true" else None


def read_gold(row: Row, value: Any, decimal_mark: str | None = None) -> str | None:
    """The gold in `value`, a cell of `row`: what follows `####`, else what is boxed, else all."""
    if row.delimiter and not isinstance(value, list):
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
    return _boxed_answer(text)


def _boxed_answer(text: str) -> str | None:
    """The last box, with those that its sentence lists before it: "x = [5] or x = [-4]"."""
    parts: list[str] = []
    following = len(text)
    for box in boxes(text):
        if not box.content:
            continue
        gap = text[box.end : following]
        if parts and (_PARTS_BOXES.search(gap) or not _JOINS_BOXES.search(gap)):
            break
        if _value(box.content) not in map(_value, parts):
            parts.insert(0, box.content)
        following = box.start
    return ", ".join(parts) or None


def _value(answer: str) -> Fraction | str:
    """Equal for one number that is written in two ways."""
    if len(answer) > 60:
        return answer
    sign, size = (-1, answer[1:]) if answer.startswith("-") else (1, answer)
    if match := _FRACTION.fullmatch(size):
        above, below = int(match[2] or match[3]), int(match[4] or match[5])
        return sign * (int(match[1] or 0) + Fraction(above, below))
    return sign * Fraction(size) if re.fullmatch(r"\d*\.?\d+|\d+/[1-9]\d*", size) else answer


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
    if cell in MISSING:
        return None
    return nested(cell) if cell.startswith(("['", '["')) else cell
