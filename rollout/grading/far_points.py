"""Compares formulas beyond their own constants. Only a `Sandbox` child imports this.

`arcsin(sin(x/100))` is `x/100` on every usual range, and nothing in its form shows a corner.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import mpmath  # type: ignore[import-untyped]
import sympy

from rollout.grading.points import Point, stays_put, value_at, with_functions

DIGITS = 100
LEAST_SCALE = 10
MOST_BITS = 4096


def differ_far_out(one: Any, other: Any, everywhere: bool = False) -> bool:
    """Whether they surely differ at a far point: unless `everywhere`, one where both are real."""
    formulas = [with_functions(one), with_functions(other)]
    symbols = sorted(one.free_symbols | other.free_symbols, key=str)
    inner_first = dict.fromkeys(sympy.postorder_traversal(sympy.Tuple(*formulas)))
    parts = [p for p in inner_first if isinstance(p, sympy.Expr) and p.free_symbols <= set(symbols)]
    wanted = [*map(sympy.Function("bounded"), parts), *formulas]
    # sympy's own arithmetic is slow here, and can hang on a number such as e^(10^7).
    modules = [{"bounded": _bounded}, "mpmath"]
    evaluate = sympy.lambdify(symbols, wanted, modules, dummify=True, docstring_limit=0)
    points = _points(symbols, [part for part in parts if part.is_number])
    return any(_differ_at(evaluate, point, everywhere) for point in points)


def _bounded(value: Any) -> Any:
    """A point is given up before such a part is used: its sine or power could take hours."""
    if mpmath.mag(value) > MOST_BITS:
        raise OverflowError
    return value


def _points(symbols: list[Any], constants: list[Any]) -> Iterator[list[Any]]:
    """Each symbol in turn is taken past the constants, on either side, and then towards 0."""
    sizes = [abs(constant.evalf()) for constant in constants]
    scales = [mpmath.mpf(size) ** power for size in sizes if size.is_Float for power in (1, -1)]
    scale = max([mpmath.mpf(LEAST_SCALE), *scales])
    usual = {symbol: mpmath.mpf(value_at(symbol, Point("medium"), DIGITS)) for symbol in symbols}
    for moved, sign, power in product(symbols, (1, -1), (1, 2, -2)):
        yield [*(usual | {moved: usual[moved] * sign * scale**power}).values()]


def _differ_at(evaluate: Callable[..., list[Any]], point: list[Any], everywhere: bool) -> bool:
    """Huge terms may cancel, so a gap counts only if rounding the largest could not make it."""
    gaps = []
    for digits in (DIGITS, 2 * DIGITS):
        with mpmath.workdps(digits):
            try:
                values = evaluate(*point)
            except (ArithmeticError, ValueError, TypeError, NameError):
                return False  # A pole, or a function that mpmath lacks.
            gaps.append(abs(values[-2] - values[-1]))
        if not gaps[-1] > max(map(abs, values)) / mpmath.mpf(10) ** (DIGITS // 2):
            return False
    return stays_put(*gaps) and (everywhere or not any(map(mpmath.im, values)))
