"""Compares formulas by their values at sample points. Only a `Sandbox` child imports this.

Sets, and relations that are no multiple of each other, go to math-verify.
"""

import logging
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations
from typing import Any

import sympy
from math_verify import verify
from sympy.core.relational import Relational

from rollout.grading.branches import branches
from rollout.grading.comparison import compare
from rollout.grading.equivalence import equal
from rollout.grading.far_points import differ_far_out
from rollout.grading.parsing import differentiated_by, parse
from rollout.grading.points import INTEGERS, Point, equal_at, is_real, value_at
from rollout.grading.question import positive_variables
from rollout.grading.reading import read_value
from rollout.grading.units import OPERATIVE
from rollout.grading.values import formulas

TOLERANCE = 1e-6
"""How far, relatively, a decimal may be from an irrational number."""
POINTS = {"small": 2, "medium": 2, "large": 2, "huge": 4, "negative": 2, "mixed": 6, "integer": 6}
NEAR = ("small", "medium", "large", "negative", "mixed")
STEPS = (sympy.floor, sympy.ceiling)
CONSTANT = re.compile(r"[cCkK](?:_\w+)?")
MAX_CONSTANTS = 4
OF_INTEGRATION = re.compile(r"[cCK](?:_\w+)?")
"""Beside `x` or `t` alone, such a constant may absorb anything. The `k` of `2k pi` may not."""

Positive = frozenset[str] | None
"""The variables that the problem calls positive, as `positive_variables` gives them."""


def check(first: str, second: str | None = None, problem: str | None = None) -> bool | None:
    """Given one answer, whether it can be worked out; given two, whether they surely mean the same.

    With a problem, `first` is its gold, and the result is that of `compare`.
    """
    if second is None:
        return all(parse(latex) is not None for latex in formulas(read_value(first)))
    values, positive = (read_value(first), read_value(second)), positive_variables(problem or "")

    def surely(one: str, other: str) -> bool:
        return _same(one, other, positive) is True

    def possibly(one: str, other: str) -> bool:
        readings = zip(_readings(one), _readings(other), strict=True)
        return any(_same(*pair, positive) is not False for pair in readings)

    if problem is None:
        return equal(*values, surely)
    return compare(*values, problem, surely, possibly)


def _readings(latex: str) -> Iterator[str]:
    r"""As the parser reads it, then with `\log` as `\ln`, then with `1/2x` as half of x."""
    yield latex
    yield re.sub(r"\\log(?! ?_)", r"\\ln", latex)
    yield re.sub(r"(?<![\d.^])(\d+) ?/ ?(\d+)(?![\d.^])", r"(\\frac{\1}{\2})", latex)


@lru_cache(maxsize=4096)
def _same(first: str, second: str, positive: Positive = None) -> bool | None:
    """None where it cannot be settled."""
    try:
        one, other = parse(first), parse(second)
        if one is None or other is None:
            return None
        same = _objects(one, other, max(map(_rounding, (first, second))), positive)
        if same:
            return True if len(differentiated_by(f"{first} {second}")) < 2 else None
        if _has_words(one) or _has_words(other) or _same_but_for_constants(one, other):
            return None
        return same
    except MemoryError:
        raise
    except Exception:
        return None


def _objects(one: Any, other: Any, rounding: float = 0, positive: Positive = None) -> bool | None:
    if one.is_Matrix or other.is_Matrix:
        if not (one.is_Matrix and other.is_Matrix and one.shape == other.shape):
            return False
        cells = {_objects(*pair, positive=positive) for pair in zip(one, other, strict=True)}
        return False if False in cells else None if None in cells else True
    if isinstance(one, sympy.Expr) and isinstance(other, sympy.Expr):
        if one.has(sympy.nan, sympy.zoo) or other.has(sympy.nan, sympy.zoo):
            return False
        if one == other or (one.is_Rational and other.is_Rational):
            return bool(one == other)
        if one.free_symbols or other.free_symbols:
            return _functions(one, other, positive)
        return _numbers(one, other, rounding)
    if isinstance(one, Relational) and isinstance(other, Relational):
        return _relations(one, other)
    if isinstance(one, sympy.Expr | sympy.Eq) or isinstance(other, sympy.Expr | sympy.Eq):
        return False
    return _verified(one, other) if one.args and other.args else None


def _has_words(parsed: Any) -> bool:
    """Words may say anything, except those such as "not" and "or more", which change a value."""
    texts = [str(one) for one in parsed.free_symbols if str(one).startswith(r"\text")]
    words = set(re.findall(r"(?<![\\\w])\w+", " ".join(texts).lower())) - {"is"}
    return bool(texts) and not any(map(OPERATIVE.fullmatch, words))


def _same_but_for_constants(one: Any, other: Any) -> bool:
    """Whether other names for arbitrary constants would do it, as for `x + C` and `x + 1 + K`."""
    shared = {s for s in one.free_symbols & other.free_symbols if not CONSTANT.fullmatch(str(s))}
    ours, theirs = (sorted(side.free_symbols - shared, key=str) for side in (one, other))
    is_family = shared or one.has(sympy.pi)  # x + C, or 2k pi
    if not (is_family and 0 < len(ours) == len(theirs) <= MAX_CONSTANTS):
        return False
    if not any(all(CONSTANT.fullmatch(str(s)) for s in side) for side in (ours, theirs)):
        return False
    is_solution = len(shared) == 1 and str(*shared) in ("x", "t")
    absorbs = any(all(OF_INTEGRATION.fullmatch(str(s)) for s in side) for side in (ours, theirs))
    if (
        is_solution
        and absorbs
        and (_can_match(one, other, *shared) or _can_match(other, one, *shared))
    ):
        return True
    for order in permutations(ours):
        renamed = other.xreplace(dict(zip(theirs, order, strict=True)))
        if _objects(one, renamed) is not False:
            return True
        if one.is_Add and renamed.is_Add and set(ours) & set(one.args) & set(renamed.args):
            slopes = [_objects(one.diff(symbol), renamed.diff(symbol)) for symbol in shared]
            return bool(slopes) and False not in slopes
    return False


def _can_match(family: Any, other: Any, variable: Any) -> bool:
    """Whether some constants make it a typical member of the other, as `e^(x+C)` is of `Ce^x`."""
    if not (isinstance(family, sympy.Expr) and isinstance(other, sympy.Expr)) or family.is_Matrix:
        return False
    constants = sorted(family.free_symbols - {variable}, key=str)
    typical = {s: value_at(s, Point("medium"), 50) for s in other.free_symbols - {variable}}
    places = [value_at(variable, Point("small", n), 50) for n in range(len(constants) + 2)]
    gaps = [(family - other.subs(typical)).subs(variable, place) for place in places]
    equations = [gap.as_numer_denom()[0] for gap in gaps[2:]]
    try:
        # From a complex start, the search can reach a constant of either sign, or its logarithm.
        found = sympy.nsolve(equations, constants, [1 + 0.5j] * len(constants), prec=40)
    except (ValueError, TypeError, ArithmeticError):
        return False
    fitted = dict(zip(constants, found, strict=True))
    return all(abs(gap.subs(fitted).evalf(40)) < 1e-25 for gap in gaps[:2])


def _verified(one: Any, other: Any) -> bool:
    return any(
        verify(a, b, allow_set_relation_comp=True, timeout_seconds=None)
        for a, b in ((one, other), (other, one))
    )


def _rounding(latex: str) -> float:
    """How much rounding may have changed it: its last place, if it is a lone decimal."""
    decimal = re.fullmatch(r"-?\d*\.(\d+)", latex)
    return 10.0 ** -len(decimal[1]) if decimal else 0


def _numbers(one: Any, other: Any, rounding: float) -> bool | None:
    if one.is_infinite or other.is_infinite:
        return False
    same = equal_at(one, other, Point("medium"))
    if same is False and rounding:
        size = min(abs(one.evalf(30)), abs(other.evalf(30)))
        return bool(abs((one - other).evalf(30)) < min(rounding, TOLERANCE * size))
    return same


def _functions(one: Any, other: Any, positive: Positive) -> bool | None:
    """True if they agree wherever both are real. None if they may do so on some ranges only."""
    has_steps = one.has(*STEPS) or other.has(*STEPS)
    has_bars = one.has(sympy.Abs) or other.has(sympy.Abs)
    points = POINTS | ({"integer": len(INTEGERS)} if has_steps else {})
    is_piecewise = has_steps or has_bars or (one - other).has(sympy.Max, sympy.Min)
    if not is_piecewise:
        del points["huge"]
    # Every range gives |x| for an x that must be positive.
    fixed = [s for s in one.free_symbols | other.free_symbols if str(s) in (positive or ())]
    differ_in_bars = one.has(sympy.Abs) != other.has(sympy.Abs) and not one.has(sympy.log)
    pieces = branches(one, other, positive=fixed)
    one, other = (side.xreplace({s: sympy.Abs(s) for s in fixed}) for side in (one, other))
    # ln(x^2) is 2 ln(x) wherever both are defined, but bars or an `i` are there for the rest.
    everywhere = has_bars or one.has(sympy.I) or other.has(sympy.I)
    agree = {name: _agree(one, other, name, count, everywhere) for name, count in points.items()}
    results = set(agree.values())
    if False not in results:
        if True in results:
            holds_beyond = not differ_far_out(one, other, everywhere) and all(map(_alike, pieces))
            return True if holds_beyond else None
        return equal_at(one, other, Point("medium")) and None
    if has_steps:
        return None if agree["integer"] else False
    if differ_in_bars and positive is None:
        return False
    return None if True in results else False


def _agree(one: Any, other: Any, name: str, count: int, everywhere: bool) -> bool | None:
    """Whether they are equal throughout a range. None if no point of it tells."""
    result = None
    for point in (Point(name, number) for number in range(count)):
        same = equal_at(one, other, point)
        if same:
            result = True
        if same is False and (everywhere or (is_real(one, point) and is_real(other, point))):
            return False
    return result


def _alike(branch: tuple[Any, ...]) -> bool:
    one, other = branch
    if one == other:
        return True
    results = {_agree(one, other, name, 1, everywhere=False) for name in NEAR}
    return True in results and False not in results and not differ_far_out(one, other)


def _relations(one: Any, other: Any) -> bool | None:
    one, other = (r.reversed if r.rel_op in (">", ">=") else r for r in (one, other))
    if ("'" in str(one.free_symbols)) != ("'" in str(other.free_symbols)):
        return None  # The other may write its derivatives as Dy or u_t.
    if one.rel_op != other.rel_op or one.free_symbols != other.free_symbols:
        return False
    ratio = ((one.lhs - one.rhs) / (other.lhs - other.rhs)).doit()
    here = value_at(ratio, Point("small"), 50)
    if here.is_number and here.is_finite and _is_always(ratio, here):
        elsewhere = ratio.xreplace({s: sympy.Symbol(f"other {s}") for s in ratio.free_symbols})
        if differ_far_out(ratio, elsewhere):
            return None
        if not all(_is_always(piece, here) for (piece,) in branches(ratio)):
            return None
        return one.rel_op in ("==", "!=") or bool(here > 0)
    # To math-verify, any two equations without a real solution are the same.
    return (one.rel_op != "==" or bool(sympy.solve(one))) and _verified(one, other)


def _is_always(formula: Any, value: Any) -> bool:
    values = (value_at(formula, Point(name), 50) for name in NEAR)
    return all(abs(each - value) < abs(value) / 10**30 for each in values)


logging.getLogger("math_verify").setLevel(logging.ERROR)
# The parser and `simplify` load lazily. Loading them now keeps that off an answer's CPU time.
_same(r"\frac{\sin^{2} x + \cos^{2} x}{\sqrt{2}}", r"2^{-1/2}")
_same("x y = 1", r"y = \frac{1}{x}")
