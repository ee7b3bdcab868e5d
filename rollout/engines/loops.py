"""Tells, as a text grows, when it has got stuck repeating itself.

Ending a text loses it, so this asks for far more evidence than the exports' filter does. vLLM's
own `repetition_detection` takes one count for patterns of every size, costs its scheduler a pass
over those sizes for each token, and does not see a prefix.
"""

import math

_CHECK_EVERY = 256
_LONGEST_UNIT = 4_000
_REPEATS = 8
_CHARACTERS = 4_000
_CHARACTERS_WITHOUT_LETTERS = 8_000
"""Matrices, grids and long decimals repeat honestly."""
_KEPT = _LONGEST_UNIT * _REPEATS


def ends_in_loop(text: str) -> bool:
    """Whether the text ends in 8 or more exact copies of a stretch, over 4,000 characters."""
    if len(text) < _CHARACTERS:
        return False
    start = len(text) - _CHECK_EVERY
    earlier = text.rfind(text[start:], max(0, start - _LONGEST_UNIT), len(text) - 1)
    if earlier < 0:
        return False
    unit = text[earlier - start :]
    characters = _CHARACTERS if any(map(str.isalpha, unit)) else _CHARACTERS_WITHOUT_LETTERS
    return text.endswith(unit * max(_REPEATS, math.ceil(characters / len(unit))))


class LoopWatch:
    """Looks at fixed places in the whole text, so pauses do not change where it finds a loop."""

    def __init__(self, prefix: str) -> None:
        self._pieces = [prefix[-_KEPT:]]
        self._since_check = len(prefix) % _CHECK_EVERY

    def loops_after(self, piece: str) -> bool:
        self._pieces.append(piece)
        self._since_check += len(piece)
        if self._since_check < _CHECK_EVERY:
            return False
        self._since_check %= _CHECK_EVERY
        recent = "".join(self._pieces)[-_KEPT:]
        self._pieces = [recent]
        return ends_in_loop(recent)
