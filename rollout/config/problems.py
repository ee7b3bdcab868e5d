"""The `problems` section: what to read."""

import re
from dataclasses import dataclass

from rollout.base.checks import BadValue, one_of, real_line_breaks, within
from rollout.config.fields import added, operational

NO_COLUMN = "none"
"""As `gold_column`, `id_column` or `choices_column`: use no column, whatever the file holds."""


@dataclass(frozen=True)
class ProblemsConfig:
    path: str | None = operational(None)
    limit: int | None = operational(None)
    partition: str | None = operational(None)
    """`i/k`, counted from 0: keep the problems whose id hashes to i, of the first `limit`."""
    problem_column: str | None = None
    template: str | None = added(None, before=None)
    """The problem's text, with `{{ column }}` for each cell. It replaces the usual columns."""
    gold_column: str | None = None
    id_column: str | None = None
    choices_column: str | None = None
    solutions_column: str | None = None
    """Solutions to label: a text, or a list of them. Read only when named."""
    steps_column: str | None = None
    """Solutions to label: a list of steps, or a list of such lists. Read only when named."""
    decimal_mark: str | None = None
    """`point` or `comma`, in golds. Unset, it is a point, except in a file with semicolons."""
    choice_gold: str | None = None
    """How a gold names an option: `letter`, `text`, `index0` or `index1`."""
    list_gold: str | None = added(None, before=None)
    """What a gold that is a list means: `ordered` or `unordered` parts, or its `first` item."""
    show_call: bool = added(False, before=False)
    """Add to a problem which function its tests call. It is on for `grader.name=code`."""
    min_operations: int = 2
    max_operations: int = 3
    """The length of `builtin:arithmetic` problems."""

    def __post_init__(self) -> None:
        within("limit", self.limit, 1)
        self.share()
        one_of("decimal_mark", self.decimal_mark, ("point", "comma"))
        one_of("choice_gold", self.choice_gold, ("letter", "text", "index0", "index1"))
        one_of("list_gold", self.list_gold, ("first", "ordered", "unordered"))
        if self.template is not None and "{{" not in self.template:
            raise BadValue("template", "must name a column, as in {{ question }}; it is no file")
        real_line_breaks("template", self.template)
        if self.solutions_column and self.steps_column:
            raise BadValue("steps_column", "set either this or solutions_column, not both")
        within("min_operations", self.min_operations, 1, 200)
        if not self.min_operations <= self.max_operations <= 200:
            raise BadValue("max_operations", "must be from min_operations to 200")

    def setting(self, key: str) -> str:
        """What a message calls one of these keys."""
        return f"problems.{key}"

    def share(self) -> tuple[int, int]:
        """The i and k of `partition`."""
        if self.partition is None:
            return 0, 1
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", self.partition)
        if not match or int(match[1]) >= int(match[2]):
            raise BadValue(
                "partition",
                f'must be i/k with i from 0 to k-1, such as 0/4, not "{self.partition}"',
            )
        return int(match[1]), int(match[2])
