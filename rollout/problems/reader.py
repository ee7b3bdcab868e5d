"""One pass over the problems of a file, a folder or a glob."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from rollout.config.problems import NO_COLUMN, ProblemsConfig
from rollout.core.problem import Problem
from rollout.errors import UsageError
from rollout.problems.backslashes import has_doubtful, has_likely
from rollout.problems.code_tests import usable_tests
from rollout.problems.files import InputFile
from rollout.problems.ids import IdRegister
from rollout.problems.parser import MAX_ROW_CHARACTERS, RowParser
from rollout.problems.row import Row
from rollout.problems.rows import file_rows, input_files
from rollout.problems.wrapped import unwrapped

_MAX_DOCUMENT_CHARACTERS = 200_000_000
"""Of a .json file's one object, which may hold all of its rows."""


@dataclass
class _Tally:
    """Counts the rows that share one warning."""

    what: str
    count: int = 0
    first: str = ""

    def add(self, row: Row) -> None:
        self.count += 1
        self.first = self.first or row.where

    def warn(self, total: int) -> None:
        if self.count:
            logging.getLogger("rollout").warning(
                "%d of %d problems %s (first: %s)", self.count, total, self.what, self.first
            )


def file_problems(
    path: str, config: ProblemsConfig, seed: int | None, in_prompts: Collection[str]
) -> Iterator[Problem]:
    parser, ids = RowParser(config, seed, in_prompts), IdRegister()
    repeated = _Tally("repeat an earlier one; each runs, under an id that ends in #2, #3, ...")
    ungraded = _Tally("have no gold")
    doubtful = _Tally(
        r"have a tab or a line break where a command such as \nu or \to may have been meant; "
        "in JSON, write each backslash twice"
    )
    for file, row in islice(_rows(path, config, parser), config.limit):
        problem = parser.parse(row)
        if _may_have_lost_a_command(row, problem):
            if "json" in file.format and any(map(has_likely, (problem.text, problem.gold or ""))):
                raise row.error(
                    r"\nu may be the Greek letter, or a line break before a u; write \\nu for the "
                    "letter, or put a space after the line break"
                )
            doubtful.add(row)
        if (unique := ids.claim(problem, row)) != problem.id:
            problem = replace(problem, id=unique)
            repeated.add(row)
        if problem.gold is None and config.gold_column != NO_COLUMN and not usable_tests(row):
            ungraded.add(row)
        yield problem
    if not len(ids):
        raise UsageError(f"{path}: holds no problems")
    repeated.warn(len(ids))
    ungraded.warn(len(ids))
    doubtful.warn(len(ids))


def _rows(path: str, config: ProblemsConfig, parser: RowParser) -> Iterator[tuple[InputFile, Row]]:
    for file in input_files(path):
        rows = partial(_file_rows, file, config)
        parser.begin_file(rows)
        yield from ((file, row) for row in rows())


def _file_rows(file: InputFile, config: ProblemsConfig) -> Iterator[Row]:
    limit = _MAX_DOCUMENT_CHARACTERS if file.format == "json" else MAX_ROW_CHARACTERS
    for row in file_rows(file, limit):
        yield from unwrapped(row, config)


def _may_have_lost_a_command(row: Row, problem: Problem) -> bool:
    if row.delimiter or not has_doubtful(f"{problem.text} {problem.gold}"):
        return False
    if usable_tests(row):  # Code has many lines that start with a short name.
        return False
    return "\\\\" not in problem.row  # Whoever wrote one backslash twice knew to.
