"""Compares formulas with sympy and math-verify. Only a `Sandbox` child imports this.

math-verify rounds small differences away, so a difference is first looked for here, exactly.
"""

import logging
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig, latex2sympy, normalize_latex
from latex2sympy2_extended.latex2sympy2 import ConversionConfig
from math_verify import verify
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational

from rollout.base.hashing import hash63
from rollout.grading.equivalence import equal
from rollout.grading.reading import read_value
from rollout.grading.values import formulas

TOLERANCE = 1e-6
"""How far, relatively, a decimal may be from an irrational number."""
REPAIRS = NormalizationConfig(basic_latex=True, malformed_operators=True, boxed="none")
CONVERSION = ConversionConfig(lowercase_symbols=False)


def check(first: str, second: str | None = None) -> bool:
    """Whether two answers are equivalent; or, given one, whether it can be worked out at all."""
    if second is None:
        return all(_parse(latex) is not None for latex in formulas(read_value(first)))
    return equal(read_value(first), read_value(second), _same)


def _exact(match: re.Match[str]) -> str:
    return rf"(\frac{{{int(match[1] + match[2])}}}{{{10 ** len(match[2])}}})"


# Left alone, the parser reads 0.1 as a binary float, 3(4) as the mixed number 7, x(x+1) as a
# call, and the letter gamma as a function. It drops primes and degrees.
CLARIFICATIONS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"(?<![\d.^_])(\d+) ?(\\frac\{\d+\}\{\d+\})", r"(\1+\2)"),
    (r"([\d.]+) ?°", r"(\1 \\cdot \\frac{\\pi}{180})"),
    (r"(\d*)\.(\d+)", _exact),
    (r"((?<![\d_^])\d++|\)|\\frac\{\d+\}\{\d+\}) ?(?=(?:[({\[]|\\frac\{)+\d)", r"\1 \\cdot "),
    (r"\) ?(?=\d)", r") \\cdot "),
    (
        r"(\\[a-z]+ ?)?(?<![\\a-zA-Z_^])([a-eA-Ei-zI-Z]+) ?\((?![^()]*,)",
        lambda m: m[0] if m[1] else rf"{m[2]} \cdot (",
    ),
    (r"\\gamma", r"\\chi_{9}"),
    (r"(?<=[a-zA-Z])'", "_{99}"),
]
NO_FORMULA = re.compile(r"\d \d|\d_|\d.*(?<![\\a-zA-Z])[a-zA-Z]{2,} ?\}? ?\d")
"""The parser would add or multiply numbers with a space or words between them, and drop a base."""


@lru_cache(maxsize=4096)
def _parse(latex: str) -> Any:
    if NO_FORMULA.search(re.sub(r"\\log_\d|\\(?:begin|end)\{\w+\}", "", latex)):
        return None
    for pattern, replacement in CLARIFICATIONS:
        latex = re.sub(pattern, replacement, latex)
    try:
        parsed = latex2sympy(
            normalize_latex(latex, REPAIRS),
            is_real=True,
            normalization_config=None,
            conversion_config=CONVERSION,
        )
        if isinstance(parsed, sympy.Expr):
            parsed = parsed.doit().replace(
                _is_odd_root_of_minus_one, lambda root: (-1) ** root.exp.p
            )
        return parsed.subs({name: sympy.I for name in parsed.free_symbols if str(name) == "i"})
    except MemoryError:
        raise
    except Exception:
        return None


def _is_odd_root_of_minus_one(part: Any) -> bool:
    return bool(part.is_Pow and part.base == -1 and part.exp.is_Rational and part.exp.q % 2)


def _same(first: str, second: str) -> bool:
    one, other = _parse(first), _parse(second)
    if one is None or other is None:
        return False
    try:
        if isinstance(one, sympy.Expr) and isinstance(other, sympy.Expr):
            return _expressions(one, other, max(map(_rounding, (first, second))))
        if isinstance(one, Relational) and isinstance(other, Relational):
            return _relations(one, other)
        if isinstance(one, sympy.Expr) or isinstance(other, sympy.Expr):
            return False
        if isinstance(one, sympy.Eq) or isinstance(other, sympy.Eq):
            return False
        return _verified(one, other)
    except MemoryError:
        raise
    except Exception:
        return False


def _verified(one: Any, other: Any) -> bool:
    return any(
        verify(a, b, allow_set_relation_comp=True, timeout_seconds=None)
        for a, b in ((one, other), (other, one))
    )


def _rounding(latex: str) -> float:
    """How much rounding may have changed it: its last place, if it is a lone decimal."""
    decimal = re.fullmatch(r"-?\d*\.(\d+)", latex)
    return 10.0 ** -len(decimal[1]) if decimal else 0


def _expressions(one: Any, other: Any, rounding: float) -> bool:
    if one.has(sympy.nan, sympy.zoo) or other.has(sympy.nan, sympy.zoo):
        return False
    if one == other or (one.is_Rational and other.is_Rational):
        return bool(one == other)
    if _far_apart(one, other):
        return False
    gap = one - other
    if gap.free_symbols or gap.atoms(AppliedUndef):
        return not _nonzero(gap) and (gap.expand() == 0 or _verified(one, other))
    if not gap.evalf().is_finite:
        return _verified(one, other)
    size = min(abs(one.evalf(30)), abs(other.evalf(30)))
    return not _nonzero(gap) or bool(abs(gap.evalf(30)) < min(rounding, TOLERANCE * size))


@lru_cache(maxsize=4096)
def _sample(expression: Any, digits: int, point: int = 0) -> Any:
    """The expression's value where each variable has a value that is special for no formula."""
    values = {
        symbol: sympy.Rational(2**63 + hash63(f"{symbol} {point}"), 2**63 - 25).evalf(digits)
        for symbol in expression.free_symbols
    }
    return expression.subs(values).evalf(digits, maxn=3 * digits)


def _far_apart(one: Any, other: Any) -> bool:
    """Settles most pairs from one cached value each, which keeps grouping cheap."""
    a, b = (_sample(expression, 200) for expression in (one, other))
    gap, size = abs(a - b), abs(a) + abs(b)
    return bool(gap.is_Float and size.is_Float and gap > size / 1000 and gap > 1e-50)


def _nonzero(expression: Any) -> bool:
    """A true difference, however small, stays put as precision grows. Rounding noise does not."""
    coarse, fine = (abs(_sample(expression, digits)) for digits in (100, 200))
    return bool(fine.is_Float and coarse.is_Float and abs(coarse - fine) < fine / 10**6)


def _relations(one: Any, other: Any) -> bool:
    one, other = (r.reversed if r.rel_op in (">", ">=") else r for r in (one, other))
    if one.rel_op != other.rel_op or one.free_symbols != other.free_symbols:
        return False
    ratio = ((one.lhs - one.rhs) / (other.lhs - other.rhs)).doit()
    here, there = (_sample(ratio, 50, point) for point in (0, 1))
    steady = here.is_number and here.is_finite and abs(here - there) < abs(here) / 10**30
    if steady and sympy.simplify(ratio).is_number:
        return one.rel_op in ("==", "!=") or bool(here > 0)
    # To math-verify, any two equations without a real solution are the same.
    return (one.rel_op != "==" or bool(sympy.solve(one))) and _verified(one, other)


logging.getLogger("math_verify").setLevel(logging.ERROR)
# The parser and `simplify` load lazily. Loading them now keeps that off an answer's CPU time.
_same(r"\frac{\sin^2 x + \cos^2 x}{\sqrt{2}}", r"2^{-1/2}")
