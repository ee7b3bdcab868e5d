"""CSV and TSV. Rows are numbered as a spreadsheet shows them, so the header is row 1."""

import csv
import re
from collections.abc import Iterable, Iterator
from string import ascii_uppercase

from rollout.errors import UsageError
from rollout.problems.formats.text import TextSource
from rollout.problems.row import Row

_HEADER_FIRST = "the first row must name the columns, with no title above it"


def delimited_rows(source: TextSource) -> Iterator[Row]:
    return headed_rows(_records(source))


def headed_rows(records: Iterable[tuple[list[str], str, str]]) -> Iterator[Row]:
    """Rows under the names in the first record. A record is its cells, place and delimiter."""
    header: list[str] = []
    for cells, where, delimiter in records:
        stripped = [cell.strip().removeprefix("\ufeff") for cell in cells]
        if not any(stripped) or stripped == header:  # Joined files repeat their header.
            continue
        header = header or _implied_header(stripped)
        if not header:
            header = stripped
            if twice := next((name for name in header if name and header.count(name) > 1), None):
                raise UsageError(f'{where}: two columns are named "{twice}"; {_HEADER_FIRST}')
            continue
        # A cell too few or too many shifts the gold, or is half of a broken row.
        if any(header[len(cells) :]) or any(stripped[len(header) :]):
            raise UsageError(
                f"{where}: {len(cells)} cell(s) under a header of {len(header)}; put quotes around "
                f"text that holds {delimiter!r} or a line break; {_HEADER_FIRST}"
            )
        if delimiter == "\t" and any(_holds_rows(*cell, len(header)) for cell in enumerate(cells)):
            raise UsageError(
                f"{where}: a quote opens a cell that takes in the rows below; put quotes around "
                "the whole cell and write each quote inside it twice, or use JSONL"
            )
        values = {}
        for place, (name, cell) in enumerate(zip(header, cells, strict=False)):
            if name:
                values[name] = cell
            elif place and stripped[place]:  # An unnamed first column is the index of pandas.
                raise UsageError(f"{where}: column {place + 1} has no name; {_HEADER_FIRST}")
        yield Row(values, where, delimiter)


def _implied_header(first: list[str]) -> list[str]:
    """MMLU's files have no header: a row is a question, its options and the right one's letter."""
    width = max(place for place, cell in enumerate(first, 1) if cell)
    letters = list(ascii_uppercase[: max(width - 2, 0)])
    is_name = first[0].isascii() and " " not in first[0]
    if len(letters) >= 2 and first[width - 1].upper() in letters and not is_name:
        return ["question", *(f"option_{letter}" for letter in letters), "answer"]
    return []


def _holds_rows(place: int, cell: str, columns: int) -> bool:
    """TSV is often written with no quoting, and two stray quotes then join the rows between."""
    lines = ("x\t" * place + cell + "\tx" * (columns - 1 - place)).split("\n")
    rows = [line.split("\t") for line in lines]
    whole = all(len(row) == columns and all(map(str.strip, row)) for row in rows)
    return whole and len(rows) > 1 and columns > 1


def _records(source: TextSource) -> Iterator[tuple[list[str], str, str]]:
    """The cells of each record, with its place and the file's delimiter."""
    number, size = 1, 0
    while (first := source.readline()) and (not first.strip() or re.match(r"sep=.$", first)):
        number += 1
    delimiter = max(",;\t|", key=re.sub(r'"[^"]*"', "", first).count)

    def lines(line: str) -> Iterator[str]:
        nonlocal size
        while line:
            size += len(line)
            source.check_size(size, f"{source.name}, row {number}")
            yield line
            line = source.readline()

    csv.field_size_limit(2**31 - 1)
    try:
        for cells in csv.reader(
            lines(first), delimiter=delimiter, skipinitialspace=True, strict=True
        ):
            yield cells, f"{source.name}, row {number}", delimiter
            number, size = number + 1, 0
    except csv.Error as error:
        raise UsageError(
            f"{source.name}, row {number}: a quote is not closed at the end of its cell ({error}); "
            "put quotes around the whole cell, and write each quote inside it twice"
        ) from error
