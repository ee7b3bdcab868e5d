"""Finds `\\boxed{...}` in time linear in the text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

COMMAND = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s*+")
BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
UNBRACED = re.compile(r"(?:[^\s$\\]|\\[^\s)\]])++(?=\s|\$|\\[)\]]|\Z)")


class Box(NamedTuple):
    start: int
    end: int
    content: str | None
    """None when the box is never closed."""


def boxes(text: str) -> Iterator[Box]:
    """The boxes that are not empty, from last to first. Of nested boxes, the innermost."""
    limit = len(text)
    for command in reversed(list(COMMAND.finditer(text))):
        box = _box(text, command, limit)
        if box.content != "":
            yield box
        limit = command.start()


def _box(text: str, command: re.Match[str], limit: int) -> Box:
    if not text.startswith("{", command.end()):
        token = UNBRACED.match(text, command.end(), limit)
        if token is None:
            return Box(command.start(), limit, None if command.end() == len(text) else "")
        content = "" if re.match("[a-zA-Z]{2}", token[0]) else token[0].rstrip(".,;")
        return Box(command.start(), token.end(), content)
    depth = 0
    for brace in BRACE.finditer(text, command.end(), limit):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            return Box(
                command.start(), brace.end(), text[command.end() + 1 : brace.start()].strip()
            )
    return Box(command.start(), limit, None)


def last_box(text: str) -> str | None:
    r"""The content of the last complete `\boxed` or `\fbox` that is not empty."""
    return next((box.content for box in boxes(text) if box.content), None)
