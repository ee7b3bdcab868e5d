"""What a problem's text says about the form of its answer. It is read as English."""

import re
from collections.abc import Collection
from fractions import Fraction

from rollout.grading.units import SCALES

SPACING = re.compile(r"\\(?:left|right|[()\[\],;!])|[\s${}()]")
ASKED_FORMULA = re.compile(
    r"(?is).*\b(?:find|compute|what is|values? of|evaluate|determine|calculate) (.+?)(?:[.?,]|$)"
)
ASKED_SCALE = re.compile(
    r"(?i)\b(?:what|how many|in|as an?|nearest|the) (percent|\w+ion|dozen|thousand)"
)
LETTER = r"(?<![\w\\])(?:[a-zA-Z]|\\(?![lg][et]|in\b)[a-zA-Z]+)(?:_\w+)?\b"
LETTERS = rf"{LETTER}(?:(?:\ ?,\ ?|,?\ and\ ){LETTER})*"
POSITIVE = (
    r"(?i:\b(?:positive|non-?negative|natural|radi(?:us|i)|side|edge|length|height|distance|mass))"
)
SAID_POSITIVE = re.compile(
    rf"""(?x) (?<![-+*/^])(?<![-+*/]\ )({LETTERS})\ ?
        (?: (?:>|\\g(?:t|eq?)|≥)\ ?\d | \\in\ ?[(\[]\ ?\d                       # x, y > 0
          | (?:is|are|be)\ (?:an?\ )?{POSITIVE} )
    | (?<![-\d.])[\d.]+\ ?(?:<|\\l(?:t|eq?)|≤)\ ?({LETTERS})(?!\ ?[-+*/^(])
    | {POSITIVE}\w*(?:\ (?:real|number|integer|constant|length|of|is)s?)*
        (?:\ ({LETTERS}))?                                  # of radius r
    """
)
IN_ORDER = re.compile(
    r"""(?ix) (?<!any\ )\border\b(?!\ (?:does|is\ not))
    | \b(?:respectively|sort|arrange|rank|system)
    | \b(?:ascending|descending|followed\ by) | est\ (?:to|first)\b | \b(?:least|first)\ to\b
    | \bsolve\ for\ \W*[a-z]\W*(?:,|\ and)\ \W*[a-z]\b"""
)
ANY_ORDER = re.compile(
    r"(?i)\b(?:all|any order|possible|set|solve|solutions|roots|zeroe?s|factors|divisors|which"
    r"|eigenvalues|intercepts|asymptotes|points)\b"
)


def _tight(text: str) -> str:
    return SPACING.sub("", text)


def asks_for(problem: str, formula: str) -> bool:
    """Whether the problem ends by asking for the formula, as in "Find m + n"."""
    asked = ASKED_FORMULA.match(problem[-200:].strip())
    return bool(asked and _tight(asked[1]) == _tight(formula))


def states(problem: str, equation: str) -> bool:
    return _tight(equation) in _tight(problem)


def asked_scales(problem: str) -> set[Fraction | None]:
    """What "in millions" or "what percent" multiplies by."""
    return {SCALES.get(word.lower()) for word in ASKED_SCALE.findall(problem)}


def asked_order(problem: str, names: Collection[str]) -> list[str] | None:
    """The variables as the problem last lists them: in a tuple "(w, h)", else as "w and h"."""
    spelled = {re.sub(r"[\\{}_]", "", name): name for name in names}
    text = re.sub(r"\\(?:left|right|[()\[\],;! ])|[\\${}_]", "", problem)
    one = rf"\b(?:{'|'.join(map(re.escape, spelled))})\b"
    listed = rf"{one}(?:(?:\s*,\s*|,? and ){one}){{{len(spelled) - 1}}}"
    for pattern in (rf"\(\s*{listed}\s*\)", rf"(?i:find|what|give|determine)[^.?=]*{listed}"):
        for found in reversed(re.findall(pattern, text)):
            order = re.findall(one, found)[-len(spelled) :]
            if len(set(order)) == len(names):
                return [spelled[name] for name in order]
    return None


def positive_variables(problem: str) -> frozenset[str] | None:
    """Those that it calls positive, or that are lengths. None if it speaks of nothing positive."""
    found = SAID_POSITIVE.findall(re.sub(r"\\[()]|[${}]", "", problem))
    return frozenset(re.findall(LETTER, " ".join(map(" ".join, found)))) if found else None


def takes_any_order(problem: str) -> bool:
    """Whether a list answers it as a set does. With no problem to go by, a list is a set."""
    return not problem or (bool(ANY_ORDER.search(problem)) and not IN_ORDER.search(problem))
