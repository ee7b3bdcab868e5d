"""Divides a response into its blocks of Python, fenced or not."""

import itertools
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from rollout.base.python_source import parsed

ACTS = re.compile(r"\b(return|yield)\b|\w\(")

_OPENING = re.compile(
    r"""
    (?:^(?P<indent>[ \t]*)|(?<=[:.!]\ )|(?<=:))  # At a line's start, or after "Here it is: "
    (?P<fence>`{3,}|~{3,})\ *(?P<language>[\w+\#-]*)[^`\n]*\n  # ```python
    """,
    re.VERBOSE | re.MULTILINE,
)
_CLOSING = r"""(?mx)
    (?: {fence} (?= [`~]*[ \t]*$ )
      | ^{fence} (?= [ ]+\w+[ ,.!] | </ )  # ``` Hope this helps.
    ) [`~]*
"""
_PYTHON = ("", "python", "python3", "py", "py3", "pypy", "pypy3")
_STARTS_CODE = re.compile(r"^(def \w+\(|class \w+[(:]|import \w|from [\w.]+ import |@\w)", re.M)
_STARTS_PROSE = re.compile(r"[A-Z*`]|[<\[]/")  # Or a closing tag, such as [/PYTHON]
_HEADING = re.compile(r"\A\[?[A-Za-z]+\]? *\n+")  # Python would take it for a name.
_MOST_PROSE_LINES = 60
_MOST_INNER_FENCES = 32


class Block(NamedTuple):
    code: str
    lead_in: str = ""
    """The last line of prose before it."""


class _Fenced(NamedTuple):
    opening: re.Match[str]
    block: Block
    closed: bool


def find_blocks(response: str, finished: bool) -> list[Block]:
    """Of a response that was cut off, only those that it closed."""
    fenced = list(_fenced(response, finished))
    blocks = [
        block
        for opening, block, closed in fenced
        if opening["language"].lower() in _PYTHON and (finished or closed)
    ]
    blocks = [block for block in blocks if block.code and not block.code.startswith(">>>")]
    if not finished:
        return blocks
    if not fenced:
        return [Block(bare)] if (bare := _unfenced(response)) else []
    opening, _, closed = fenced[0]
    before, fence = response[: opening.start()], opening["fence"]
    if _ends_in_string(before):  # As where unfenced code has an example in its docstring.
        bare = _unfenced(response)
        if bare and fence in bare and is_code(bare):
            return [Block(bare)]
    # A reply that continues the prompt's code may close a fence that it never opened.
    is_continuation = not opening["language"] and (response[0] in " \t" or not closed)
    if (is_continuation or not blocks) and (bare := _unfenced(before)):
        return [Block(bare)]
    return blocks


def _fenced(response: str, finished: bool) -> Iterator[_Fenced]:
    start = 0
    while opening := _OPENING.search(response, start):
        lead_in = response[start : opening.start()].rstrip().rpartition("\n")[2]
        closing = _closing(opening, finished)
        end, start = closing.span() if closing else (len(response), len(response))
        yield _Fenced(opening, Block(_code(opening, end), lead_in), closing is not None)


def _closing(opening: re.Match[str], finished: bool) -> re.Match[str] | None:
    """A fence in a string or a comment of valid code closes nothing."""
    pattern = re.compile(_CLOSING.format(fence=opening["fence"]))
    closings = pattern.finditer(opening.string, opening.end())
    first: re.Match[str] | None = None
    outside_strings = plain = first
    for closing in itertools.islice(closings, _MOST_INNER_FENCES):
        code = opening.string[opening.end() : closing.start()]
        first = first or closing
        if not _ends_in_string(code):
            outside_strings = outside_strings or closing
            if "#" not in code.rpartition("\n")[2]:
                plain = closing
                break
    for likely in filter(None, (plain, outside_strings)):
        if likely is first or is_code(_code(opening, likely.start())):
            return likely
    if first is None or finished or outside_strings or is_code(_code(opening, first.start())):
        return first
    return None  # The response was cut off, in or after a string that holds a fence.


def _ends_in_string(code: str) -> bool:
    """A guess, which spares parsing most code."""
    return any(code.count(quote * 3) % 2 for quote in "\"'")


def _code(opening: re.Match[str], end: int) -> str:
    code = opening.string[opening.end() : end]
    return re.sub(rf"(?m)^{opening['indent'] or ''}", "", code).strip("\n").rstrip()


def _unfenced(text: str) -> str | None:
    """All of the text if it is code. Otherwise, the code between its opening and closing prose."""
    text = _HEADING.sub("", text.strip("\n").rstrip())
    starts = [0, *(match.start() for match in [_STARTS_CODE.search(text)] if match)]
    for start in starts:
        lines = text[start:].split("\n")
        # Prose starts at the margin. To cut anywhere else would mend a broken function.
        ends = [at for at, line in enumerate(lines) if at and _STARTS_PROSE.match(line)]
        for end in (len(lines), *reversed(ends[:_MOST_PROSE_LINES])):
            code = "\n".join(lines[:end]).rstrip()
            if ACTS.search(code) and is_code(code):
                return code
    return text[starts[1] :] if len(starts) > 1 else None


def is_code(text: str) -> bool:
    bodies = (text, f"    {text}", textwrap.indent(text, "    "))
    return any(parsed(f"def function():\n{body}") for body in bodies) or bool(parsed(text))
