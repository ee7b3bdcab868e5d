"""Reads plain numbers exactly, and in bounded time."""

import re
from fractions import Fraction

MAX_EXPONENT = 1000
"""A number with a larger power of ten is no plain number: a child process gets to work it out."""

GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}"
DECIMAL = rf"(?:(?:{GROUPED}|\d+)(?:\.\d*)?|\.\d+)"
SIGNED = rf" ?([-+]? ?{DECIMAL}) ?"
SCIENTIFIC = re.compile(
    rf"({DECIMAL})(?:[eE]([-+]?\d+)| ?(?:\\times|\\cdot|[x*]) ?10 ?\^ ?[{{(] ?([-+]?\d+) ?[}})])?"
)
FRACTION = re.compile(rf"\\frac ?\{{{SIGNED}\}} ?\{{{SIGNED}\}}|{SIGNED}/{SIGNED}")
MIXED = re.compile(r"(\d+)(?: ?\\frac ?\{ ?(\d+) ?\} ?\{ ?(\d+) ?\}| (\d+)/(\d+))")
REPEATING = re.compile(r"(\d*)\.(\d*) ?\\(?:overline|bar|dot) ?(?:\{(\d+)\}|(\d))")
DOTTED = re.compile(r"[1-9]\d{0,2}(?:\.\d{3}){2,}")

UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
TEENS = "fifteen sixteen seventeen eighteen nineteen"
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
WORDS = {word: value for value, word in enumerate(f"{UNITS} {TEENS}".split())} | {
    word: 20 + 10 * place for place, word in enumerate(TENS.split())
}
MAGNITUDES = {"hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7}
MAGNITUDES |= {"billion": 10**9, "trillion": 10**12, "quadrillion": 10**15}
PARTS = {"half": 2, "halve": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6}
PARTS |= {"seventh": 7, "eighth": 8, "ninth": 9, "tenth": 10, "hundredth": 100, "thousandth": 1000}


def read_number(text: str) -> Fraction | None:
    """The value of a normalised integer, decimal, fraction, mixed number or power of ten."""
    if text.isdecimal():
        return Fraction(int(text))
    sign = -1 if text.startswith("-") else 1
    text = text[1:].lstrip() if text.startswith(("-", "+")) else text
    try:
        value = _unsigned(text)
    except ZeroDivisionError:
        return None
    return None if value is None else sign * value


def _unsigned(text: str) -> Fraction | None:
    if match := SCIENTIFIC.fullmatch(text):
        exponent = int(match[2] or match[3] or 0)
        if abs(exponent) > MAX_EXPONENT:
            return None
        return _decimal(match[1]) * Fraction(10) ** exponent if exponent else _decimal(match[1])
    if match := FRACTION.fullmatch(text):
        return _decimal(match[1] or match[3]) / _decimal(match[2] or match[4])
    if match := MIXED.fullmatch(text):
        return int(match[1]) + Fraction(int(match[2] or match[4]), int(match[3] or match[5]))
    if match := REPEATING.fullmatch(text):
        cycle = match[3] or match[4]
        tail = Fraction(int(cycle), (10 ** len(cycle) - 1) * 10 ** len(match[2]))
        return Fraction(f"0{match[1]}.{match[2]}0") + tail
    return Fraction(text.replace(".", "")) if DOTTED.fullmatch(text) else None


def _decimal(text: str) -> Fraction:
    return Fraction(text.replace(",", "").replace(" ", ""))


def read_spelled(text: str) -> Fraction | None:
    """The value of "sixty-four", "minus two hundred and five" or "two thirds"."""
    words = text.lower().replace("-", " ").replace("hundred and", "hundred").split()
    sign = -1 if words[:1] in (["minus"], ["negative"]) else 1
    words = words[sign < 0 :]
    parts = PARTS.get(words.pop().removesuffix("s")) if _ends_in_part(words) else 1
    if not words or words[0] not in WORDS:
        return None
    total = group = 0
    for word in words:
        if word in WORDS and (group % 100 == 0 or (group % 100 in range(20, 100, 10))):
            group += WORDS[word]
        elif word == "hundred":
            group *= 100
        elif word in MAGNITUDES:
            total, group = total + group * MAGNITUDES[word], 0
        else:
            return None
    return Fraction(sign * (total + group), parts)


def _ends_in_part(words: list[str]) -> bool:
    # "Twenty-third" is a place in a row, not a fraction.
    return len(words) == 2 and words[1].removesuffix("s") in PARTS and WORDS.get(words[0], 20) < 20
