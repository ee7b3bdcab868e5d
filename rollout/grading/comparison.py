"""Judges an answer against a gold, in the light of the problem: equal, unequal, or undecided.

An answer is right only if it is surely the gold, and wrong only if no fair reading makes it so.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from rollout.grading.equivalence import Symbolic, assigns, equal, matched, ordered, with_arguments
from rollout.grading.notation import is_foreign, split, to_ascii
from rollout.grading.question import IN_ORDER, asked_order, asked_scales, states, takes_any_order
from rollout.grading.reading import EQUALS, VARIABLE, read_value
from rollout.grading.units import NO_UNIT, OPERATIVE
from rollout.grading.values import (
    Amount,
    Collection,
    Named,
    Numeral,
    Qualified,
    Relation,
    Value,
    Words,
)

SUM = re.compile(r"(?<=.)[-+]")
CASES = r"\begin{cases}"
"""A piecewise formula or a system, which is not read, and so may say anything."""
UNORDERED_LIST = re.compile(r"\\pm|\\mp|\bor\b")


def compare(
    gold: Value, answer: Value, problem: str, surely: Symbolic, possibly: Symbolic
) -> bool | None:
    """None where it cannot be settled. `possibly` is false only of formulas that surely differ."""
    if (same := same_number(gold, answer)) is not None:
        return same
    gold, answer = _as_asked(gold, answer, problem), _as_asked(answer, gold, problem)
    if equal(gold, answer, surely):
        return None if _may_be_out_of_order(gold, answer, problem, surely) else True
    if _implied(gold, answer, problem, surely):
        return True
    if equal(gold, answer, possibly) or CASES in gold.text or CASES in answer.text:
        return None
    gold, answer = _core(gold, answer, problem), _core(answer, gold, problem)
    if equal(gold, answer, possibly) or _rounds_to(gold, answer, possibly):
        return None
    for doubt in (_in_other_words, _in_other_units, _in_unknown_order):
        if doubt(gold, answer, possibly) or doubt(answer, gold, possibly):
            return None
    return False


def same_number(gold: Value, answer: Value) -> bool | None:
    """The usual case. None unless both are bare numbers, and the gold cannot have been rounded."""
    expected, given = _number(gold), _number(answer)
    if expected is None or given is None or "." in gold.text:
        return None
    return given == expected


def _number(value: Value) -> Fraction | None:
    return value.number if isinstance(value, Amount) and value.unit == NO_UNIT else None


def _as_asked(value: Value, other: Value, problem: str) -> Value:
    """`h=4, w=9` as the tuple `(9, 4)`, if the problem asks for (w, h) and `other` has no names."""
    if not (isinstance(value, Collection) and isinstance(other, Collection)) or assigns(other):
        return value
    values = {item.name: item.value for item in value.items if isinstance(item, Named)}
    order = len(values) == len(value.items) > 1 and asked_order(to_ascii(problem), values)
    if not order or other.brackets == "{}" or (other.brackets == "" and not assigns(value)):
        return value
    return Collection(value.text, "()", tuple(values[name] for name in order))


def _may_be_out_of_order(gold: Value, answer: Value, problem: str, surely: Symbolic) -> bool:
    """Whether two bare lists match only in another order, which the problem may not allow."""
    gold, answer = (one.value if isinstance(one, Named) else one for one in (gold, answer))
    if not (isinstance(gold, Collection) and isinstance(answer, Collection)):
        return False
    if gold.brackets or answer.brackets not in ("", "{}") or len(gold.items) != len(answer.items):
        return False
    if all(isinstance(item, Named) for item in gold.items) or UNORDERED_LIST.search(gold.text):
        return False
    if UNORDERED_LIST.search(answer.text) and not IN_ORDER.search(problem):
        return False
    pairs = zip(gold.items, answer.items, strict=True)
    return not takes_any_order(problem) and not all(equal(*pair, surely) for pair in pairs)


def _implied(gold: Value, answer: Value, problem: str, surely: Symbolic) -> bool:
    """Whether the two differ only by what the question itself supplies: a base, or a scale."""
    if isinstance(gold, Numeral) and isinstance(answer, Amount):
        return answer.unit == NO_UNIT and answer.text.upper().lstrip("0") == gold.digits
    if not (isinstance(gold, Amount) and isinstance(answer, Amount)):
        return False
    scales = {gold.unit.scale, answer.unit.scale}
    if len(scales) == 1 or None not in scales or not scales - {None} <= asked_scales(problem):
        return False
    first, second = (replace(one, unit=one.unit._replace(scale=None)) for one in (gold, answer))
    return equal(first, second, surely)


def _core(value: Value, other: Value, problem: str) -> Value:
    """A value without its condition, and without a left side that may be just a name for it."""
    if isinstance(value, Qualified):
        # A condition with an equation in it may hold more of the answer.
        return other if "=" in value.condition else _core(value.value, other, problem)
    if isinstance(value, Named):
        variables = [one for one in (value, other) if isinstance(one, Named)]
        if sum(bool(re.fullmatch(r"[a-zA-Z]", one.name)) for one in variables) == 2:
            return value
        if isinstance(other, Named) and other.text < value.text:
            return value.value  # Only one of the two takes the other's variables.
        letters = re.findall(r"(?<![\\a-zA-Z])[a-z](?![a-z])", other.text.rpartition("=")[2])
        return with_arguments(value, list(dict.fromkeys(letters)))
    if not isinstance(value, Relation) or len(sides := split(value.text, EQUALS)) < 2:
        return value
    is_polynomial = len(split(sides[0], SUM)) > 1 or re.fullmatch(rf"\d+{VARIABLE}", sides[0])
    right = read_value(sides[-1])
    if is_polynomial and (not problem or "equation" in problem or isinstance(other, Named)):
        return value
    if states(problem, value.text) or (isinstance(other, Relation) and _number(right) is not None):
        return value
    return right


def _rounds_to(gold: Value, answer: Value, possibly: Symbolic) -> bool:
    """Whether the gold may be the answer rounded, as 0.192 may be 5/26."""
    if not (isinstance(gold, Amount) and isinstance(answer, Amount) and gold.number):
        return False
    decimal = re.fullmatch(r"-?\d*\.(\d{2,})", gold.text)
    if not decimal or "." in answer.text or gold.unit.scale != answer.unit.scale:
        return False
    scale = 10 ** len(decimal[1])
    if answer.number is not None:
        return 0 < abs(answer.number - gold.number) <= Fraction(1, 2 * scale)
    rounded = rf"\lfloor {scale} \cdot ({answer.text}) + \frac{{1}}{{2}} \rfloor"
    return possibly(rounded, str(gold.number * scale))


def _in_other_words(one: Value, other: Value, possibly: Symbolic) -> bool:
    """Text that we cannot read, or that may be a paraphrase: "converges", "it converges"."""
    if is_foreign(re.sub(r"(?<=\d)\\text\{[^{}]*\}", "", one.text)):
        return not (isinstance(one, Words) and isinstance(other, Words) and _both_short(one, other))
    if isinstance(one, Collection) and any(isinstance(item, Words) for item in one.items):
        rest = [item for item in one.items if isinstance(item, Amount) and item.number]  # "Yes, 7"
        answers = [one.items[0], *rest] if len(rest) == 1 else []
        return any(equal(answer, other, possibly) for answer in answers)
    if not (isinstance(one, Words) and isinstance(other, Words)):
        return False
    ours, theirs = set(one.text.split()), set(other.text.split())
    if theirs < ours:
        return not any(map(OPERATIVE.fullmatch, ours - theirs - {"is"}))
    return len(ours) > 3 and len(theirs) > 1


def _both_short(one: Words, other: Words) -> bool:
    return is_foreign(other.text) and len(one.text) == len(other.text) <= 3


def _in_other_units(one: Value, other: Value, possibly: Symbolic) -> bool:
    """2 hours may be 120 minutes, and 90 degrees pi/2. But 2 hours is not 2 minutes."""
    if not isinstance(other, Amount):
        return False
    parts = list(_leaves(one))
    measures = [part.unit.measure if isinstance(part, Amount) else () for part in parts]
    if measures == [("°",)] and r"\pi" in other.text:
        return possibly(rf"({one.text}) \cdot \frac{{\pi}}{{180}}", other.text)
    if not (all(measures) and other.unit.measure) or set(measures) == {other.unit.measure}:
        return False
    return not any(isinstance(part, Amount) and part.number == other.number for part in parts)


def _in_unknown_order(one: Value, other: Value, possibly: Symbolic) -> bool:
    """Whether named values are those of a tuple, and nothing says which goes where."""
    if not (isinstance(one, Collection) and isinstance(other, Collection)) or assigns(other):
        return False
    if not assigns(one) or (ordered(one) is not None and len(one.items) == len(other.items)):
        return False
    ours, theirs = list(_leaves(one)), list(_leaves(other))
    return len(ours) == len(theirs) and matched(ours, theirs, possibly)


def _leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, Collection):
        for item in value.items:
            yield from _leaves(item)
    else:
        yield from _leaves(value.value) if isinstance(value, Named) else [value]
