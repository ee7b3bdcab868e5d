"""Finds the answer in a gold, and tells it from prose and from a placeholder."""

import re
from functools import lru_cache

from rollout.core.boxes import last_box
from rollout.core.grading import Output
from rollout.errors import RequestError
from rollout.grading.extraction import extract
from rollout.grading.prose import sole_number
from rollout.grading.reading import read_value
from rollout.grading.values import Amount, Collection, Words, formulas
from rollout.problems.gold import marked_answer

STAND_IN = re.compile(
    r"""(?ix) (?:proof|prove[nd]?)(?:\ \w+){0,3} | omitted | not\ ?found | missing | tbd | todo
    | (?:see|as\ shown)\ .* | answers?\ (?:may|will)\ vary | no\ answer(?:\ \w+)?
    | 略 | 证明.* | 见.*"""
)
"""What a dataset holds where a problem has no answer to compare with."""
PLACEHOLDER = re.compile(r"(?i)n/a|nan|null|#[a-z/0]+[!?]?|[-?.*_\s]*")
# What JSON makes of \boxed, \frac, \right and \text when the backslash is not doubled.
LOST_BACKSLASH = re.compile(r"[\x08\f\r\t][a-z]|^(?:rac|ext)\{")
SENTENCE = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]{2,} [a-zA-Z]{2,}(?![^{]*\})")
PROSE = re.compile(r"(?<![\\a-zA-Z])(?:[a-zA-Z]{2,} ){3}[a-zA-Z]{2,}(?![^{]*\})")
HEDGED = re.compile(r"(?i)\b(?:yes|no|not|true|false|if|because|since|than|least|most|only)\b|n't")


class UnreadableGold(RequestError):
    """No answer can be judged against it."""


@lru_cache(maxsize=1024)
def final_gold(gold: str) -> str:
    """A gold may be a whole solution, with its answer in a box or after a marker, or a
    sentence with one number."""
    found = extract(Output(gold)) if re.search(r"box|####|nswer", gold) else None
    if found and found.rule == "box" and found.answer == last_box(gold):
        return marked_answer(gold) or found.answer  # A gold's sentence may box each of its parts.
    if found and found.rule != "sentence":
        return found.answer
    is_statement = gold[:1].isupper() and PROSE.search(gold) and not HEDGED.search(gold)
    return (is_statement and sole_number(gold)) or gold.strip()


@lru_cache(maxsize=1024)
def looks_like_answer(gold: str) -> bool:
    value = read_value(gold)
    if isinstance(value, Amount) and value.number is not None:
        return True
    if isinstance(value, Words) and (len(value.text.split()) > 6 or len(value.text) > 100):
        return False
    if PLACEHOLDER.fullmatch(gold) or STAND_IN.fullmatch(value.text) or LOST_BACKSLASH.search(gold):
        return False
    if isinstance(value, Collection) and PROSE.search(gold):
        return False
    return not any(map(SENTENCE.search, formulas(value)))


def is_phrase(gold: str) -> bool:
    """Whether it is several words, so that a right answer may well use others."""
    value = read_value(final_gold(gold))
    return isinstance(value, Words) and len(value.text.split()) > 1


def unreadable(gold: str) -> str:
    return (
        f"cannot read the gold answer {gold[:80]!r} as mathematics; "
        "correct it, or set grader.name=exact to compare text"
    )
