"""Compares formulas with sympy and math-verify. Only a `Sandbox` child imports this.

math-verify rounds small differences away, so a difference is first looked for here, exactly.
"""

import logging
import re
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig, latex2sympy, normalize_latex
from latex2sympy2_extended.latex2sympy2 import ConversionConfig
from math_verify import verify
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational

from rollout.grading.equivalence import equal
from rollout.grading.values import formulas, read_value

TOLERANCE = 1e-6
"""How far, relatively, a decimal may be from an irrational number."""
REPAIRS = NormalizationConfig(basic_latex=True, malformed_operators=True, boxed="none")
CONVERSION = ConversionConfig(interpret_as_mixed_fractions=False, lowercase_symbols=False)


def check(first: str, second: str | None = None) -> bool:
    """Whether two answers are equivalent; or, given one, whether it can be worked out at all."""
    if second is None:
        return all(_parse(latex) is not None for latex in formulas(read_value(first)))
    return equal(read_value(first), read_value(second), _same)


@lru_cache(maxsize=4096)
def _parse(latex: str) -> Any:
    # Left alone, the parser reads 0.1 as a binary float, x(x+1) as a call and 2 1/2 as a product.
    latex = re.sub(r"(?<![\d.^_])(\d+) ?(\\frac\{\d+\}\{\d+\})", r"(\1+\2)", latex)
    latex = re.sub(r"(\d*)\.(\d+)", _exact, latex)
    latex = re.sub(r"(?<![\\a-zA-Z_^])([a-eA-Ei-zI-Z]+) ?\((?![^()]*,)", _product, latex)
    latex = re.sub(r"([\d.]+) ?°", r"{(\1 \\cdot \\frac{\\pi}{180})}", latex)
    try:
        parsed = latex2sympy(
            normalize_latex(latex, REPAIRS),
            variable_values={"i": sympy.I},
            is_real=True,
            normalization_config=None,
            conversion_config=CONVERSION,
        )
        return parsed.doit() if isinstance(parsed, sympy.Expr) else parsed
    except MemoryError:
        raise
    except Exception:
        return None


def _exact(match: re.Match[str]) -> str:
    return rf"{{(\frac{{{int(match[1] + match[2])}}}{{{10 ** len(match[2])}}})}}"


def _product(match: re.Match[str]) -> str:
    before = match.string[: match.start()]
    return match[0] if re.search(r"\\[a-z]+ ?$", before) else rf"{match[1]} \cdot ("


def _same(first: str, second: str) -> bool:
    one, other = _parse(first), _parse(second)
    if one is None or other is None:
        return False
    try:
        if isinstance(one, sympy.Expr) and isinstance(other, sympy.Expr):
            rounded = any(re.search(r"\.\d", latex) for latex in (first, second))
            return _expressions(one, other, rounded)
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


def _expressions(one: Any, other: Any, rounded: bool) -> bool:
    if one.has(sympy.nan, sympy.zoo) or other.has(sympy.nan, sympy.zoo):
        return False
    if one == other or (one.is_Rational and other.is_Rational):
        return bool(one == other)
    gap = one - other
    if gap.free_symbols or gap.atoms(AppliedUndef):
        return not _nonzero(_at_point(gap, 0)) and (gap.expand() == 0 or _verified(one, other))
    if not gap.evalf().is_finite:
        return _verified(one, other)
    if rounded and not (one.equals(sympy.nsimplify(0)) or other.is_zero):
        return bool(abs(gap.evalf(30)) <= TOLERANCE * abs(one.evalf(30)))
    return not _nonzero(gap)


def _at_point(expression: Any, point: int) -> Any:
    """Give each variable a value that is special for no formula."""
    symbols = sorted(expression.free_symbols, key=str)
    values = (sympy.Rational(sympy.prime(30 + 7 * n + 3 * point), 101) for n in range(len(symbols)))
    return expression.subs(dict(zip(symbols, values, strict=True)))


def _nonzero(number: Any) -> bool:
    """A true difference, however small, stays put as precision grows. Rounding noise does not."""
    coarse, fine = (abs(number.evalf(digits, maxn=3 * digits)) for digits in (100, 200))
    return bool(fine.is_Float and coarse.is_Float and abs(coarse - fine) < fine / 10**6)


def _relations(one: Any, other: Any) -> bool:
    one, other = (r.reversed if r.rel_op in (">", ">=") else r for r in (one, other))
    if one.rel_op != other.rel_op or one.free_symbols != other.free_symbols:
        return False
    ratio = ((one.lhs - one.rhs) / (other.lhs - other.rhs)).doit()
    factor = _at_point(ratio, 0)
    if factor.is_finite and not factor.is_zero and not _nonzero(factor - _at_point(ratio, 1)):
        if sympy.simplify(ratio).is_number:
            return one.rel_op in ("==", "!=") or bool(factor > 0)
    return _verified(one, other)


logging.getLogger("math_verify").setLevel(logging.ERROR)
# The parser and `simplify` load lazily. Loading them now keeps that off an answer's CPU time.
_same(r"\frac{\sin^2 x + \cos^2 x}{\sqrt{2}}", r"2^{-1/2}")
