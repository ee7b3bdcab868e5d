"""Excel workbooks, read as the CSV that shows the same cells."""

import datetime
import logging
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from typing import Any, BinaryIO

import openpyxl

from rollout.errors import UsageError
from rollout.problems.formats.delimited import headed_rows
from rollout.problems.layout import problem_columns
from rollout.problems.row import Row
from rollout.problems.values import cell_text

_DIGITS = 15
"""Excel keeps this many of a number, and turns the rest into zeros."""


def workbook_rows(binary: BinaryIO, name: str) -> Iterator[Row]:
    book = openpyxl.load_workbook(binary, data_only=True)
    for sheet in _sheets(book, name):
        if sheet._images:
            raise UsageError(f"{name}: holds pictures, which no model would get; remove them")
        _refuse_uncomputed(sheet, openpyxl.load_workbook(binary)[sheet.title], name)
        yield from headed_rows(_records(sheet, name))


def _sheets(book: Any, name: str) -> list[Any]:
    """The one sheet to read, unless all are empty."""
    headers = {}
    for sheet in book.worksheets:
        header = next(filter(any, sheet.values), None)
        if header and sheet.sheet_state == "visible":
            headers[sheet] = Row(dict.fromkeys(map(cell_text, header)), name)
    sheets = [sheet for sheet in headers if problem_columns(headers[sheet])] or list(headers)
    if len(sheets) > 1:
        titles = ", ".join(f'"{sheet.title}"' for sheet in sheets)
        raise UsageError(f"{name}: has several sheets ({titles}); hide all but the one to read")
    if len(headers) > 1:
        logging.getLogger("rollout").warning('%s: read only the sheet "%s"', name, sheets[0].title)
    return sheets


def _refuse_uncomputed(values: Any, formulas: Any, name: str) -> None:
    """A program that writes a formula stores no result, and the cell would read as empty."""
    for cell in chain.from_iterable(formulas.iter_rows()):
        result = values[cell.coordinate] if cell.data_type == "f" else None
        if result is not None and result.value is None and result.data_type == "n":
            raise UsageError(
                f"{name}, row {cell.row}: the formula in {cell.coordinate} has no result; open "
                "the file in a spreadsheet, and save it again"
            )


def _records(sheet: Any, name: str) -> Iterator[tuple[list[str], str, str]]:
    # A cell that is merged down several rows, as a shared passage is, belongs to each of them.
    merged = {
        (row, area.min_col): sheet.cell(area.min_row, area.min_col)
        for area in sheet.merged_cells.ranges
        for row in range(area.min_row, area.max_row + 1)
    }
    for number, cells in enumerate(sheet.iter_rows(), 1):
        shown = [_text(merged.get((number, cell.column), cell)) for cell in cells]
        yield shown, f"{name}, row {number}", ","


def _text(cell: Any) -> str:
    """Dates and rounded numbers get the spelling by which a rewritten gold is recognized."""
    value = cell.value
    if isinstance(value, str):
        return str(openpyxl.utils.escape.unescape(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return f"{value:%d-%b-%Y}"
    if isinstance(value, datetime.time):
        return value.isoformat("seconds" if value.second else "minutes").removeprefix("0")
    if isinstance(value, datetime.date | datetime.timedelta):
        return str(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return cell_text(value)
    if abs(value) >= 10**_DIGITS:
        return f"{value:.5E}"
    number = Decimal(f"{value:.{_DIGITS}g}")
    if "%" in cell.number_format:
        return f"{cell_text(number * 100)}%"
    if "?/" in cell.number_format:
        return str(Fraction(number).limit_denominator(10_000))
    if set(cell.number_format) == {"0"} and isinstance(value, int):
        return str(value).zfill(len(cell.number_format))
    return cell_text(number)
