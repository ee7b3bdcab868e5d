"""One row of an input file, and how to find a column in it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rollout.errors import UsageError

ABSENT: Any = object()


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """One spelling for `Final Answer`, `finalAnswer` and `final_answer`."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", name).casefold()


@dataclass(frozen=True)
class Row:
    values: dict[str, Any]
    where: str
    """Such as `problems.csv, row 14`."""
    delimiter: str | None = None
    """Set for CSV, TSV and workbooks, whose cells are all text."""

    def error(self, cause: str) -> UsageError:
        return UsageError(f"{self.where}: {cause}")

    def get(self, column: str, default: Any = None) -> Any:
        """The cell under a name that `find` gave. A dot leads into a nested object."""
        if column in self.values:
            return self.values[column]
        value: Any = self.values
        for key in column.split("."):
            if not isinstance(value, dict) or key not in value:
                return default
            value = value[key]
        return value

    def spellings(self, name: str) -> list[str]:
        """The columns that have `name`, however spelled, with the exact spelling first."""
        wanted = fold(name)
        found = [column for column in self.values if fold(column) == wanted and column != name]
        return found if self.get(name, ABSENT) is ABSENT else [name, *found]

    def find(self, names: Iterable[str], setting: str) -> str | None:
        """The one column with any of `names`, however spelled. `setting` chooses between two."""
        wanted = {fold(name): name for name in names}
        found = [column for name in wanted.values() for column in self.spellings(name)]
        if len(wanted) == 1 and (exact := [name for name in found if name in wanted.values()]):
            return exact[0]
        if len(found) > 1:
            raise self.error(
                f"columns {_quoted(found)} are candidates for the same thing; choose one with "
                f"{setting}. {self.listing()}"
            )
        return found[0] if found else None

    def listing(self) -> str:
        """A sentence that lists the columns, for an error."""
        return f"The columns are: {_quoted(self.values) or 'none'}"


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name[:60]}"' for name in list(names)[:50])
