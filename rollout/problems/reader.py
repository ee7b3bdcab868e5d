"""One pass over the problems of a file, a folder or a glob."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from rollout.base.errors import UsageError
from rollout.config.problems import NO_COLUMN, ProblemsConfig
from rollout.core.problem import Problem
from rollout.problems.ids import IdRegister
from rollout.problems.layout import MAX_ROW_CHARACTERS, RowParser
from rollout.problems.row import Row
from rollout.problems.rows import read_rows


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


def file_problems(path: str, config: ProblemsConfig) -> Iterator[Problem]:
    parser, ids = RowParser(config), IdRegister()
    repeated = _Tally("repeat an earlier one; each runs, under an id that ends in #2, #3, ...")
    ungraded = _Tally("have no gold")
    for row in islice(read_rows(path, MAX_ROW_CHARACTERS), config.limit):
        problem = parser.parse(row)
        if (unique := ids.claim(problem, row)) != problem.id:
            problem = replace(problem, id=unique)
            repeated.add(row)
        if problem.gold is None and config.gold_column != NO_COLUMN:
            ungraded.add(row)
        yield problem
    if not len(ids):
        raise UsageError(f"{path}: holds no problems")
    repeated.warn(len(ids))
    ungraded.warn(len(ids))
