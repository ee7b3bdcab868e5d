"""Shows text that came from a user, a model or a server."""

import re
from collections.abc import Iterable
from typing import Any

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_STEERING = re.compile(
    r"""
      [\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f] | \r(?!\n)   # controls, but for tabs and line ends
    | [\u202a-\u202e\u2066-\u2069]                       # these reverse the text that follows
    | [\ud800-\udfff]                                    # the raw bytes of a file's name
    """,
    re.VERBOSE,
)


def printable(text: str) -> str:
    """One line. Nothing in the result can steer a terminal or break XML."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def inert(text: str) -> str:
    """Lines that cannot steer a terminal. The escapes are JSON's, so JSON keeps its meaning."""
    return _STEERING.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class InertStream:
    """A text stream that makes all that it is given inert."""

    def __init__(self, stream: Any) -> None:
        self.unfiltered = stream

    def write(self, text: str) -> int:
        # Libraries colour their own messages, which would be hard to read with the codes shown.
        self.unfiltered.write(inert(_COLOUR.sub("", text)))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unfiltered, name)
