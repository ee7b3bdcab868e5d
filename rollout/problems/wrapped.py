"""Rows that a JSON file keeps inside one object."""

from collections.abc import Iterator
from typing import Any

from rollout.config.problems import ProblemsConfig
from rollout.problems.layout import GOLD_COLUMNS, PROBLEM_COLUMNS, problem_columns
from rollout.problems.row import Row, fold
from rollout.problems.unused import looks_like_part
from rollout.prompts import fields_of

_SURE_COLUMNS = frozenset(map(fold, (*PROBLEM_COLUMNS, *GOLD_COLUMNS)))


def unwrapped(row: Row, config: ProblemsConfig) -> Iterator[Row]:
    """The rows in {"examples": [...]}, in {ID: row}, or in pandas' {column: {index: cell}}.

    Any other row is given as it is.
    """
    wanted = [config.problem_column] if config.problem_column else fields_of(config.template or "")

    def is_problem(values: Any) -> bool:
        if not isinstance(values, dict):
            return False
        candidate = Row(values, row.where)
        return all(map(candidate.spellings, wanted)) if wanted else bool(problem_columns(candidate))

    cells = row.values
    if not any(isinstance(cell, list | dict) for cell in cells.values()):
        yield row
    elif is_problem(cells) and all(map(_is_indexed, cells.values())):
        yield from _transposed(row)
    elif is_problem(cells) and (wanted or _is_surely_a_problem(cells)):
        yield row
    elif not is_problem(cells) and all(map(is_problem, cells.values())):
        yield from (Row(values, f'{row.where}, key "{key}"') for key, values in cells.items())
    else:
        # A column such as `text` or `description` may be the problem, or a preface to the list.
        holds_one = _is_surely_a_problem if is_problem(cells) else is_problem
        lists = {key: cell for key, cell in cells.items() if cell and isinstance(cell, list)}
        keys = [key for key, cell in lists.items() if is_problem(cell[0]) and holds_one(cell[0])]
        if len(keys) > 1:
            raise row.error(f"holds several lists of problems ({', '.join(keys)}); keep one")
        yield from _listed(row, keys[0]) if keys else [row]


def _is_surely_a_problem(values: dict[str, Any]) -> bool:
    return not _SURE_COLUMNS.isdisjoint(map(fold, values))


def _listed(row: Row, key: str) -> Iterator[Row]:
    """A passage beside the list belongs to every problem in it. A description is of the set."""
    shared = {name: cell for name, cell in row.values.items() if looks_like_part(name)}
    shared = {name: cell for name, cell in shared.items() if name not in (key, "description")}
    for number, values in enumerate(row.values[key], 1):
        where = f'{row.where}, row {number} of "{key}"'
        if not isinstance(values, dict):
            raise Row({}, where).error("a row must be a JSON object")
        yield Row(shared | values, where)


def _is_indexed(cell: Any) -> bool:
    return isinstance(cell, dict) and bool(cell) and all(map(str.isdecimal, cell))


def _transposed(row: Row) -> Iterator[Row]:
    for index in dict.fromkeys(index for column in row.values.values() for index in column):
        values = {name: column.get(index) for name, column in row.values.items()}
        yield Row(values, f"{row.where}, index {index}")
