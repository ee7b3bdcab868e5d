"""A text file that is checked as it is read."""

import re
from typing import TextIO

from rollout.errors import UsageError

# Bytes that did not decode, and the zero bytes of UTF-16.
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")


class TextSource:
    """Reads a stream opened with `surrogateescape`, so that a bad byte is reported by line."""

    def __init__(self, stream: TextIO, name: str, max_row: int) -> None:
        self.name = name
        self._stream = stream
        self._max_row = max_row
        self._line = 1

    def read(self, size: int) -> str:
        return self._checked(self._stream.read(min(size, self._max_row + 1)))

    def readline(self) -> str:
        return self._checked(self._stream.readline(self._max_row + 1))

    def check_size(self, characters: int, where: str) -> None:
        if characters > self._max_row:
            raise UsageError(f"{where}: the row is over the limit of {self._max_row:,} characters")

    def _checked(self, text: str) -> str:
        if self._line == 1 and re.match(r"```\w*\n", text):
            raise UsageError(f"{self.name}: starts with a Markdown fence; remove the ``` lines")
        if (not text.isascii() or "\0" in text) and (bad := _NOT_UTF8.search(text)):
            line = self._line + text.count("\n", 0, bad.start())
            cause = "holds a zero byte, or " if bad[0] == "\0" else ""
            raise UsageError(
                f"{self.name}, line {line}: {cause}the encoding is not UTF-8; save it as UTF-8 "
                '(in Excel, "CSV UTF-8"), or end its name in .gz or .zst if it is compressed'
            )
        self._line += text.count("\n")
        return text
