"""Tables and live displays, whose own styles are the only escape codes that a command writes."""

import sys
from collections.abc import Iterator
from typing import Any

import rich.console
import rich.table
from rich import box
from rich.segment import Segment
from rich.text import Text

from rollout.analysis.table import Table
from rollout.base.printable import inert


class Console(rich.console.Console):
    """It writes past the filter of `guarded_streams`, and so filters its text itself."""

    def __init__(self, stderr: bool = False, **options: Any) -> None:
        stream: Any = sys.stderr if stderr else sys.stdout
        super().__init__(file=getattr(stream, "unfiltered", stream), **options)

    def render(self, *arguments: Any, **options: Any) -> Iterator[Segment]:
        for segment in super().render(*arguments, **options):
            yield segment if segment.control else Segment(inert(segment.text), segment.style)


def print_table(table: Table) -> None:
    # A pipe has no width, and a figure must never be cut short to fit one.
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 200)
    drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False)
    for place, name in enumerate(table.header):
        is_label = place < table.labels
        drawn.add_column(Text(name), justify="left" if is_label else "right", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(Text, row))
    console.print(Text(table.title, "bold"), drawn)
    console.print(Text(f"{table.note}\n" if table.note else "", "dim"), soft_wrap=True)
