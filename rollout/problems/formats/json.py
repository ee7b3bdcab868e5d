"""JSON and JSONL: objects one after another, or in arrays, whichever the file's name says."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rollout.errors import UsageError
from rollout.problems.formats.text import TextSource
from rollout.problems.row import Row
from rollout.problems.values import parse_float

_CHUNK = 1 << 20
_NEXT = re.compile(r"[^\s\ufeff]")  # Files joined with `cat` have a BOM in the middle.


def json_rows(source: TextSource) -> Iterator[Row]:
    cursor = _Cursor(source)
    count = 0
    while opening := cursor.peek():
        if opening != "[":
            yield cursor.row(cursor.where())
            continue
        cursor.step()
        while cursor.peek() != "]":
            count += 1
            yield cursor.row(f"{source.name}, row {count}")
            if cursor.peek() == ",":
                cursor.step()
            elif cursor.peek() != "]":
                raise UsageError(f'{cursor.where()}: not valid JSON: expected "," or "]"')
        cursor.step()


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {json.dumps(key)} appears twice in one object")
    return values


_DECODER = json.JSONDecoder(parse_float=parse_float, object_pairs_hook=_object)


class _Cursor:
    """A place in the file. It holds little more than the current row in memory."""

    def __init__(self, source: TextSource) -> None:
        self._source = source
        self._text = ""
        self._place = 0
        self._line = 1

    def where(self) -> str:
        return f"{self._source.name}, line {self._line}"

    def step(self) -> None:
        self._place += 1

    def peek(self) -> str:
        """Move to the next character that is not blank and give it, or "" at the end."""
        while not (found := _NEXT.search(self._text, self._place)):
            self._move(len(self._text))
            if not self._extend():
                return ""
        self._move(found.start())
        return found[0]

    def row(self, where: str) -> Row:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._place)
                break
            except json.JSONDecodeError as error:
                # A string or a short token that the buffer cuts in two is no fault of the file.
                if error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16:
                    self._source.check_size(len(self._text) - self._place, where)
                    if self._extend():
                        continue
                raise UsageError(f"{where}: {self._explain(error)}") from error
            except (ValueError, RecursionError) as error:
                raise UsageError(f"{where}: {error}") from error
        self._source.check_size(end - self._place, where)
        self._move(end)
        if not isinstance(value, dict):
            raise UsageError(f'{where}: a row must be a JSON object, such as {{"problem": "..."}}')
        return Row(value, where)

    def _explain(self, error: json.JSONDecodeError) -> str:
        line = self._line + self._text.count("\n", self._place, error.pos)
        place = f" (line {line})" if line != self._line else ""
        near = self._text[max(self._place, error.pos - 10) : error.pos + 20]
        place += f" near {near!r}" if near else ""
        fix = "; write each backslash twice" if "escape" in error.msg else ""
        return (
            f"not valid JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}{place}{fix}"
        )

    def _move(self, place: int) -> None:
        self._line += self._text.count("\n", self._place, place)
        self._place = place

    def _extend(self) -> bool:
        more = self._source.read(max(_CHUNK, len(self._text) - self._place))
        if more:
            self._text, self._place = self._text[self._place :] + more, 0
        return bool(more)
