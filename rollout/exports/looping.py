"""Tells when a model has got stuck repeating itself."""

import math

_PROBE = 16
_LONGEST_PERIOD = 2000
_REPEATS = 4
_CHARACTERS = 100


def loops(text: str) -> bool:
    """Whether a stretch with a letter in it comes 4 times in a row, over 100 characters or more.

    Rules, rows of zeros and long decimals have no letter. A loop is looked for every 16 characters.
    """
    for start in range(0, len(text) - _CHARACTERS + 1, _PROBE):
        probe = text[start : start + _PROBE]
        again = text.find(probe, start + 1, start + _LONGEST_PERIOD + _PROBE)
        if again > 0:
            unit = text[start:again]
            repeats = max(_REPEATS, math.ceil(_CHARACTERS / len(unit)))
            if text.startswith(unit * repeats, start) and any(map(str.isalpha, unit)):
                return True
    return False
