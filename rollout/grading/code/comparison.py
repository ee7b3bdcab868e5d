"""Whether a program's output is the expected one."""

import math
import re
from typing import Any

_TOLERANCE = 1e-6
_DECIMAL = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")


def same_output(got: str, expected: str) -> bool:
    """Line by line, however spaced. A number may be merely near only if a decimal is expected."""
    return _same(_words(got), _words(expected), is_text=True)


def same_value(got: Any, expected: Any) -> bool:
    """For values as JSON holds them."""
    return _same(got, expected, is_text=False)


def _words(text: str) -> list[list[str]]:
    return [words for line in text.split("\n") if (words := line.split())]


def _same(got: Any, expected: Any, is_text: bool) -> bool:
    if got == expected:
        return True
    if isinstance(got, list) and isinstance(expected, list):
        pairs = zip(got, expected, strict=False)
        return len(got) == len(expected) and all(_same(*pair, is_text) for pair in pairs)
    if isinstance(got, dict) and isinstance(expected, dict):
        return got.keys() == expected.keys() and all(same_value(got[k], expected[k]) for k in got)
    if is_text:
        return bool(_DECIMAL.fullmatch(expected)) and _is_near(got, float(expected))
    return isinstance(expected, float) and isinstance(got, int | float) and _is_near(got, expected)


def _is_near(got: str | float, expected: float) -> bool:
    try:
        return math.isclose(float(got), expected, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    except (ValueError, OverflowError):
        return False
