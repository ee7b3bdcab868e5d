"""Takes piecewise formulas apart into smooth ones. Only a `Sandbox` child imports this.

Smooth formulas that agree on a small range agree beyond it. Piecewise ones need not, and no choice
of sample points is sure to meet every piece: `min(n, 5000)` looks like `n`.
"""

from collections.abc import Collection, Iterator
from itertools import product
from typing import Any

import sympy
from sympy.simplify.fu import TR1, TR2

CORNERS = (sympy.Abs, sympy.Max, sympy.Min)
JUMPS = (sympy.floor, sympy.ceiling, sympy.Mod, sympy.sign, sympy.Piecewise)
MAX_SIGNS = 4
"""Further signs stay unknowns, so that formulas must agree whatever number each stands for."""
_SIGN = "sign of "


def branches(*formulas: Any, positive: Collection[Any] = ()) -> Iterator[tuple[Any, ...]]:
    """The formulas on each side of each corner, with an unknown in place of each jump.

    Wherever they are real, some branch gives their values. A branch may also hold nowhere, so a
    difference on one proves nothing. Formulas that are smooth already have no branches.
    """
    symbols = {symbol for formula in formulas for symbol in formula.free_symbols}
    real = {symbol: sympy.Symbol(symbol.name, real=True) for symbol in symbols}
    real |= {symbol: sympy.Symbol(symbol.name, positive=True) for symbol in positive}
    whole = sympy.Tuple(*formulas).xreplace(real).replace(_is_root, _with_bars)
    if not whole.has(*CORNERS, *JUMPS):
        return
    # A corner at 0 is left in, since sample points lie on both sides of it.
    kept = {_unknown_sign(symbol): sympy.sign(symbol) for symbol in symbols}
    kept |= {real[symbol]: abs(symbol) if symbol in positive else symbol for symbol in symbols}
    whole = _smooth(whole).xreplace(kept)
    signs = sorted((s for s in whole.free_symbols if s.name.startswith(_SIGN)), key=str)[:MAX_SIGNS]
    for values in product((1, -1), repeat=len(signs)):
        yield tuple(whole.subs(dict(zip(signs, values, strict=True))))


def _is_root(part: Any) -> bool:
    return bool(part.is_Pow and part.base.free_symbols and not part.exp.is_integer)


def _with_bars(root: Any) -> Any:
    """Once it sees the square, sympy writes `sqrt(x^2 - 2x + 1)` as `|x - 1|`."""
    return sympy.factor(root.base) ** root.exp


def _smooth(whole: Any) -> Any:
    whole = whole.rewrite([sympy.Max, sympy.Min], sympy.Abs).replace(sympy.log, _logarithm)
    while whole.has(sympy.Abs):
        whole = whole.replace(sympy.Abs, lambda inside: _sign(inside) * inside)
    whole = whole.replace(sympy.ceiling, lambda inside: -sympy.floor(-inside))
    whole = whole.replace(sympy.floor, lambda inside: sympy.floor(sympy.expand(inside)))
    return whole.replace(lambda part: isinstance(part, JUMPS), lambda jump: sympy.Symbol(str(jump)))


def _logarithm(argument: Any) -> Any:
    """`ln|u|` is `ln(u^2)/2`, which is one formula on both sides of 0."""
    bases = [factor.as_base_exp()[0] for factor in sympy.Mul.make_args(argument)]
    bars = {base: base.args[0] for base in bases if isinstance(base, sympy.Abs)}
    if bars and all(base in bars or base.is_positive for base in bases):
        return sympy.log(argument.xreplace(bars) ** 2) / 2
    return sympy.log(argument)


def _sign(formula: Any) -> Any:
    """A product with an unknown for each factor that may be positive or negative."""
    in_sines = TR2(TR1(formula))
    return sympy.Mul(*map(_sign_of_factor, sympy.Mul.make_args(sympy.factor(in_sines))))


def _sign_of_factor(factor: Any) -> Any:
    base, exponent = factor.as_base_exp()
    if factor.is_nonnegative or exponent.is_even:
        return 1
    if factor.is_nonpositive:
        return -1
    if exponent.is_odd and exponent != 1:
        return _sign_of_factor(base)
    polynomial = factor.as_poly(*factor.free_symbols) if len(factor.free_symbols) == 1 else None
    if polynomial is not None and polynomial.domain.is_ZZ and polynomial.count_roots() == 0:
        return sympy.sign(polynomial.LC())
    return _unknown_sign(factor)


def _unknown_sign(factor: Any) -> Any:
    return sympy.Symbol(f"{_SIGN}{factor}")
