"""Tables and live displays, whose own styles are the only escape codes that a command writes."""

import sys
from collections.abc import Iterator
from typing import Any

import rich.console
from rich.segment import Segment

from rollout.base.printable import inert


class Console(rich.console.Console):
    """It writes past the filter of `guarded_streams`, and so filters its text itself."""

    def __init__(self, stderr: bool = False, **options: Any) -> None:
        stream: Any = sys.stderr if stderr else sys.stdout
        super().__init__(file=getattr(stream, "unfiltered", stream), **options)

    def render(self, *arguments: Any, **options: Any) -> Iterator[Segment]:
        for segment in super().render(*arguments, **options):
            yield segment if segment.control else Segment(inert(segment.text), segment.style)
