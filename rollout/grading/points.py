"""The values of formulas at sample points. Only a `Sandbox` child imports this."""

import random
from functools import lru_cache
from typing import Any, NamedTuple

import sympy
from sympy.concrete.expr_with_limits import ExprWithLimits
from sympy.core.function import AppliedUndef

RANGES = {"small": (0.1, 0.9), "medium": (1.1, 2), "large": (3, 12), "huge": (100, 3000)}
RANGES |= {"negative": (-3, -0.1), "mixed": (-3, 3)}
INTEGERS = range(2, 32)
"""A function with steps is tried at all of these."""


class Point(NamedTuple):
    range: str
    """A key of `RANGES`, or `integer`."""
    number: int = 0


def is_real(formula: Any, point: Point) -> bool:
    """Two roots of negative numbers have a real product, but are outside the formula's domain."""
    if not value_at(formula, point, 200).is_real:
        return False
    parts = formula.atoms(sympy.Pow, sympy.log) if point.range in ("negative", "mixed") else ()
    return all(value_at(part, point, 200).is_real is not False for part in parts)


def equal_at(one: Any, other: Any, point: Point) -> bool | None:
    """None where either has no value. A value is cached, which keeps grouping cheap."""
    a, b = value_at(one, point, 200), value_at(other, point, 200)
    gap, size = abs(a - b), abs(a) + abs(b)
    if not (size.is_Number and size.is_finite):
        return None
    if gap > size / 1000 and gap > 1e-50:
        return False
    coarse, fine = (abs(value_at(one - other, point, digits)) for digits in (100, 200))
    return not stays_put(coarse, fine)


def stays_put(coarse: Any, fine: Any) -> bool:
    """A true difference, however small, stays put as precision grows. Rounding noise does not."""
    return bool(abs(coarse - fine) < fine / 10**6)


@lru_cache(maxsize=16_384)
def value_at(expression: Any, point: Point, digits: int) -> Any:
    values = {one: _coordinate(str(one), point, digits) for one in expression.free_symbols}
    expression = with_functions(expression)
    # `xreplace` is far quicker, but would replace the index of a sum too.
    put_in = expression.subs if expression.has(ExprWithLimits) else expression.xreplace
    return put_in(values).evalf(digits, maxn=3 * digits)


def _coordinate(symbol: str, point: Point, digits: int) -> Any:
    """The same in every process. Unless it is an integer, it is special for no formula."""
    name, number = point
    if name == "integer":
        return sympy.Integer(random.Random(symbol).sample(INTEGERS, len(INTEGERS))[number])
    return sympy.Float(random.Random(f"{symbol} {name, number}").uniform(*RANGES[name]), digits)


def with_functions(expression: Any) -> Any:
    return expression.replace(lambda part: isinstance(part, AppliedUndef), _some_function)


def _some_function(call: Any) -> Any:
    """Stands in for an unknown `f`. It has no symmetry and obeys no simple identity."""
    mixed = sum(argument / (place + 2) for place, argument in enumerate(call.args))
    return sympy.exp(sympy.sin(mixed + 1)) + mixed
