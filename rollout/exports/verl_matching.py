"""What verl's reward for MATH makes of an answer. It compares the last box as a string."""

import re

from rollout.grading.gold_text import final_gold

_MATH_MODE = re.compile(r"\$+([^$]+)\$+\.?|\\\((.+)\\\)|\\\[(.+)\\\]", re.DOTALL)
_LEADING_ZEROS = re.compile(r"^0+(?=\d+$)")
_IGNORED = re.compile(r"\n|\\!|\\left|\\right|\^\{\\circ\}|\^\\circ|\\\$|\\%")
_ODD = re.compile(r"\\(sqrt|[dt]?frac)(?![{\[\w])|(^|[ {])\.|\\\\|\\ |= *$")
"""verl gives up on these, or reads them by their spaces."""
_SHORT_NAME = re.compile(r"^[^=]{0,2}=(?=[^=]*$)")
_WHOLE = r"(0|-?[1-9][0-9]*)"


def plain_gold(gold: str) -> str:
    """A gold as a model would box it: without its solution, its dollars or its leading zeros."""
    gold = final_gold(gold)
    if wrapped := _MATH_MODE.fullmatch(gold):
        gold = next(filter(None, wrapped.groups())).strip()
    return _LEADING_ZEROS.sub("", gold)


def spelling(answer: str) -> str:
    """Answers with one spelling are equal to verl. It may know a few more to be."""
    text = _IGNORED.sub("", re.sub(r"\\[dt]frac", r"\\frac", answer))
    value, *units = text.split("\\text{ ")
    value = _SHORT_NAME.sub("", value)
    if len(units) > 1 or not value.strip() or _ODD.search(answer) or _ODD.search(value):
        return answer
    value = value.replace(" ", "")
    if _SHORT_NAME.match(value):  # With its spaces it was too long to be dropped.
        return answer
    value = re.sub(r"\\sqrt(\w)", r"\\sqrt{\1}", value)
    value = re.sub(r"\\frac(\d)(\d)", r"\\frac{\1}{\2}", value)
    value = re.sub(f"^{_WHOLE}/{_WHOLE}$", r"\\frac{\1}{\2}", value)
    return r"\frac{1}{2}" if value == "0.5" else value
