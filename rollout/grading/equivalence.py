"""Whether two answers mean the same. The relation is symmetric, but not transitive."""

import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from math import gcd
from string import ascii_letters

from rollout.grading.notation import bare
from rollout.grading.reading import read_value
from rollout.grading.units import PERCENT, agree
from rollout.grading.values import (
    Amount,
    Clock,
    Collection,
    Measured,
    Named,
    Numeral,
    Option,
    Qualified,
    Relation,
    Value,
    Words,
)

Symbolic = Callable[[str, str], bool]
"""Compares two pieces of LaTeX."""
UNORDERED = ("", "{}", "U")


USUAL_ORDERS = (("x", "y", "z"), ("r", r"\theta", "z"))
CALL = re.compile(r"([^()]+)(?:\(((?:\\?[a-z]+,?)+)\))?")


class NeedsSympy(Exception):
    """Raised by `give_up`."""


def plainly_equal(first: Value, second: Value) -> bool | None:
    """Compare in bounded time. None where it would take sympy."""
    try:
        return equal(first, second, give_up)
    except NeedsSympy:
        return None


def give_up(first: str, second: str) -> bool:
    raise NeedsSympy


def equal(first: Value, second: Value, symbolic: Symbolic) -> bool:
    if isinstance(first, Amount) and isinstance(second, Amount):
        return _amounts(first, second, symbolic)
    if first == second:
        return True
    for rule in (_wrapped, _ungrouped, _collections, _literals):
        for one, other in ((first, second), (second, first)):
            if (verdict := rule(one, other, symbolic)) is not None:
                return verdict
    return False


def _squeezed(text: str) -> str:
    return re.sub(r"(?<!\d) | (?!\d)", "", bare(text))


def _amounts(first: Amount, second: Amount, symbolic: Symbolic) -> bool:
    if not agree(first.unit, second.unit):
        return False
    scales = first.unit.scale, second.unit.scale
    if first.number is not None and second.number is not None:
        if scales[0] == scales[1]:
            return first.number == second.number
        if first.number == second.number and set(scales) == {PERCENT, None}:
            # 25% may be written 25, but 0.4 is far more likely to mean 40% than 0.4%.
            return not (0 < abs(first.number) < 1 or (second if scales[0] else first).unit.measure)
        return first.number * (scales[0] or 1) == second.number * (scales[1] or 1)
    if scales[0] != scales[1]:
        return symbolic(_latex(first, scales[0]), _latex(second, scales[1]))
    for one, other in ((first, second), (second, first)):
        # Beside an explicit 5 metres, a bare `5 m` is no product.
        if _squeezed(one.text) == _squeezed(other.text + "".join(other.unit.measure)):
            return True
    if _squeezed(first.text) == _squeezed(second.text):
        return True
    return symbolic(_latex(first), _latex(second))


def _latex(amount: Amount, scale: Fraction | None = None) -> str:
    text = amount.text
    if amount.number is not None and not re.fullmatch(r"-?\d*\.\d+", text):
        text = rf"\frac{{{amount.number.numerator}}}{{{amount.number.denominator}}}"
    return rf"({text}) \cdot \frac{{{scale.numerator}}}{{{scale.denominator}}}" if scale else text


def _wrapped(one: Value, other: Value, symbolic: Symbolic) -> bool | None:
    match one, other:
        case Option(), Option():
            return one.letter == other.letter
        case Option(), _:
            return equal(one.letter, other, symbolic) or equal(one.value, other, symbolic)
        case Measured(), Measured():
            return agree(one.unit, other.unit) and equal(one.value, other.value, symbolic)
        case Measured(), Amount() | Collection() | Clock() | Numeral() | Relation():
            return equal(one.value, other, symbolic)
        case Named(), Named() if one.name == other.name:
            return equal(one.value, other.value, symbolic)
        case Qualified(), Qualified():
            same_condition = _squeezed(one.condition) == _squeezed(other.condition)
            return same_condition and equal(one.value, other.value, symbolic)
        case Named(), Named() if _call(one)[0] == _call(other)[0]:
            return equal(with_arguments(one, _call(other)[1]), other.value, symbolic)
        case Named(), Named() | Relation():
            return symbolic(one.text, other.text)
        case Named(), Collection(brackets="") if any(isinstance(i, Named) for i in other.items):
            return _each(one, other.items, symbolic) or equal(one.value, other, symbolic)
        case Named(), Amount() | Collection() | Clock() | Numeral() | Words() | Measured():
            return equal(one.value, other, symbolic)
        case Relation(), Relation() | Collection():
            return _squeezed(one.text) == _squeezed(other.text) or symbolic(one.text, other.text)
    return None


def _call(named: Named) -> tuple[str, list[str]]:
    """The function and the variables of a name such as `f(x,y)`. Any other name has none."""
    match = CALL.fullmatch(named.name)
    return (match[1], match[2].split(",")) if match and match[2] else (named.name, [])


def with_arguments(named: Named, variables: Sequence[str]) -> Value:
    """The value of `f(t) = 3t` in other variables, if they fit; else as it stands."""
    own, text = _call(named)[1], named.text.partition("=")[2]
    symbol = re.compile(r"\\[a-zA-Z]+|[a-zA-Z]")
    taken = set(symbol.findall(text)) - set(own)
    if not own or len(own) != len(variables) or taken & set(variables):
        return named.value
    names = dict(zip(own, variables, strict=True))
    return read_value(symbol.sub(lambda m: f" {names[m[0]]}" if m[0] in names else m[0], text))


def _ungrouped(one: Value, other: Value, symbolic: Symbolic) -> bool | None:
    """100,200 is one number, except beside a longer list."""
    if _size(other) < _size(one) and re.search(r"\d,[1-9]\d\d", other.text):
        listed = read_value(other.text.replace(",", ", "))
        if _size(listed) == _size(one):
            return equal(one, listed, symbolic)
    return None


def _collections(one: Value, other: Value, symbolic: Symbolic) -> bool | None:
    if not isinstance(one, Collection):
        return None
    if one.brackets == ":" or (isinstance(other, Collection) and other.brackets == ":"):
        terms, others = _ratio(one), _ratio(other)
        if terms and others:
            return terms == others
        if one.brackets == ":" and len(one.items) == 2 and isinstance(other, Amount):
            return symbolic(rf"\frac{{{one.items[0].text}}}{{{one.items[1].text}}}", other.text)
    if not isinstance(other, Collection):
        return one.brackets in ("", "{}") and _each(other, one.items, symbolic)
    brackets = {one.brackets, other.brackets}
    if "U" in brackets and (len(one.items) != len(other.items) or brackets - set(UNORDERED)):
        return symbolic(one.text, other.text)
    if len(one.items) != len(other.items):
        return any(
            many.brackets == "" and _each(single, many.items, symbolic)
            for many, single in ((one, other), (other, one))
        )
    by_name = assigns(one) and assigns(other)
    if by_name or (brackets <= set(UNORDERED) and assigns(one) == assigns(other)):
        return matched(one.items, other.items, symbolic)
    # With two items, square brackets make an interval.
    vectors = {"", "()", "V", "R"} | ({"[]"} if len(one.items) > 2 else set())
    if len(brackets) > 1 and not (brackets <= vectors and brackets != {"V", "R"}):
        return False
    ours, theirs = ordered(one), ordered(other)
    if ours is None or theirs is None:
        return False
    return all(equal(a, b, symbolic) for a, b in zip(ours, theirs, strict=True))


def _size(value: Value) -> int:
    return len(value.items) if isinstance(value, Collection) else 1


def _each(value: Value, items: Sequence[Value], symbolic: Symbolic) -> bool:
    """Whether every item restates the value, as in "1/2 or 0.5"."""
    return bool(items) and all(equal(value, item, symbolic) for item in items)


def assigns(collection: Collection) -> bool:
    """Whether a list gives values to different variables, so that it matters which is which."""
    names = {item.name.partition("_")[0] for item in collection.items if isinstance(item, Named)}
    return len(names) > 1


def ordered(collection: Collection) -> Sequence[Value] | None:
    """The items as a tuple would hold them. None for named values that have no usual order."""
    items = {item.name: item for item in collection.items if isinstance(item, Named)}
    if len(items) < 2:
        return collection.items
    if len(items) < len(collection.items):
        return None
    if not assigns(collection):
        return [items[name] for name in sorted(items)]  # x_1, x_2
    for order in USUAL_ORDERS:
        if items.keys() <= set(order):
            return [items[name] for name in order if name in items]
    return collection.items if collection.brackets or "".join(items) in ascii_letters else None


def matched(items: Sequence[Value], others: Sequence[Value], symbolic: Symbolic) -> bool:
    left = list(others)
    for item in items:
        equals = (other for other in left if equal(item, other, symbolic))
        partner = item if item in left else next(equals, None)
        if partner is None:
            return False
        left.remove(partner)
    return True


def _ratio(value: Value) -> list[Fraction] | None:
    """The terms of a ratio of plain numbers, scaled so that the last is 1."""
    terms: list[Fraction | None] = []
    match value:
        case Collection(brackets=":"):
            terms = [item.number if isinstance(item, Amount) else None for item in value.items]
        case Clock() if re.fullmatch(r"[1-9]\d?(?::[1-9]\d)+", value.text):
            # A ratio comes in lowest terms, so 3:10 may be one, and 4:30 is not.
            parts = [int(part) for part in value.text.split(":")]
            terms = [Fraction(part) for part in parts if gcd(*parts) == 1]
        case Amount(number=number) if not value.unit.scale:
            terms = [number, Fraction(1)]
    known = [term for term in terms if term is not None]
    return [term / known[-1] for term in known] if terms and known == terms and known[-1] else None


def _literals(one: Value, other: Value, symbolic: Symbolic) -> bool | None:
    match one, other:
        case Clock(), Clock():
            halves = {one.afternoon, other.afternoon}
            same = one.hour == other.hour and (*one.rest, 0)[:2] == (*other.rest, 0)[:2]
            # 07:45 may be 7:45 a.m., but not 7:45 p.m.
            late = r"1[3-9]|2\d|0" if True in halves else r"0?0\b"
            on_24_hours = any(re.match(late, clock.text) for clock in (one, other))
            return same and (len(halves) == 1 or (None in halves and not on_24_hours))
        case Clock(), Amount() if terms := _ratio(one):
            return terms == _ratio(other)
        case Numeral(), Numeral():
            return (one.digits, one.base) == (other.digits, other.base)
        case Words(), Words():
            return {one.text, other.text} in ({"yes", "true"}, {"no", "false"})
        case Words(), Amount(number=None):
            return one.text.replace(" ", "") == _squeezed(other.text).casefold()
    return None
