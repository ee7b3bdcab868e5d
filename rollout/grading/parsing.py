"""Turns normalised LaTeX into sympy. Only a `Sandbox` child imports this.

The parser gives many names a meaning of its own: `E_1` is an error, `a^T` is `a`, and `dy/dx` is 0.
So it never sees a name. Each symbol, with its accents and subscripts, goes in as a harmless letter.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig, latex2sympy, normalize_latex
from latex2sympy2_extended.latex2sympy2 import ConversionConfig
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational

from rollout.grading.notation import FUNCTIONS
from rollout.grading.units import is_product

REPAIRS = NormalizationConfig(basic_latex=True, malformed_operators=True, boxed="none")
CONVERSION = ConversionConfig(lowercase_symbols=False)
STAND_INS = "abcjklmnpqrsuvwxyzABFGJKLMUVWXY"

BRACED = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
ROUND = r"\((?:[^()]|\([^()]*\))*\)"
COMMANDS = (
    rf"{FUNCTIONS}|frac|sqrt|binom|choose|over|pi|infty|cdot|times|div|sum|prod|max|min|gcd|lcm"
    r"|[lr](?:floor|ceil|vert)|[lg]e|neq?|in|notin|cup|cap|setminus|emptyset|det|Gamma(?=\()"
)
OPERATORS = (
    r"[bp]?mod|equiv|[lc]?dots|i*o?int|lim|(?:maps)?to|[a-zA-Z]*arrow|partial|nabla|approx|sim|propto|ll|gg"
    r"|pm|mp|mid|circ|o(?:plus|times)|subset(?:eq)?|perp|parallel|land|lor|neg|forall|exists"
    r"|Re|Im|arg|sgn|erf|zeta(?=\()"
)
"""Commands that are no symbol, and that the parser would drop or misread."""
TOKEN = re.compile(
    rf"""
      (?P<operator>\\(?:{OPERATORS})(?![a-zA-Z]))
    | \\(?:{COMMANDS})(?![a-zA-Z]) | \\\\ | \\mathbb\{{R\}}
    | \\(?:begin|end)\{{\w+\}}(?:\{{[lcr]+\}})?
    | [ei](?![_']) | f(?=\()
    | (?P<symbol>
        (?: \\(?:text|hat|bar|vec|tilde|overline|math[a-z]+|operatorname)\ ?{BRACED}
          | (?:\\Delta\ ?)?[^\W\d_] | \\[a-zA-Z]+ )              # \hat{{x}}, \Delta v, \hbar
        '* (?:_\ ?(?:{BRACED}|\\[a-zA-Z]+(?:{BRACED})?|[\w*]))? '*               # x'_0, M_{{\odot}}
      )
    """,
    re.VERBOSE,
)
NO_FORMULA = re.compile(r"\d \d|\d_|!!|\\frac\{d(?:\^\{\d\})?\}\{d")
"""The parser would add numbers with a space between them, and drop a base."""

ONE = r"([a-zA-Z]|\\[a-z]+)"
D = r"(?:d|\\partial|\\text\{d\})"
LEIBNIZ = re.compile(
    rf"""
    (?:\\frac\{{|(?<![a-zA-Z])) {D} (?:\^\{{(\d)\}})? \ ?{ONE}\ ?
    (?:\}}\{{ {D}\ ?{ONE} (?:\^\{{\d\}})? \}} | /\ ?{D}\ ?{ONE} (?:\^\{{\d\}})?)  # d^2y/dx^2
    """,
    re.VERBOSE,
)
Rewrites = list[tuple[str | re.Pattern[str], str | Callable[[re.Match[str]], str]]]
DERIVATIVES: Rewrites = [
    (r"\^ ?(?:\{((?: ?\\prime)+) ?\}|(\\prime))", lambda m: "'" * (m[1] or m[2]).count("prime")),
    (rf"\\(d+)ot(?![a-z]) ?(?:\{{{ONE}\}}|{ONE})", lambda m: f" {m[2] or m[3]}" + "'" * len(m[1])),
    (r"\^(?:\{ ?(?:\*|\\ast|\\star) ?\}|\*)", "_*"),  # No derivative, but part of a name too.
    (LEIBNIZ, lambda m: f" {m[2]}" + "'" * int(m[1] or 1)),
    (r"(?<=[a-zA-Z])\^\{\((\d)\)\}", lambda m: "'" * int(m[1])),
]
FACTOR = rf"\d+|(?<![\\a-z])[{STAND_INS}i]|\\pi|\\(?:frac{BRACED}|sqrt){BRACED}"
ARGUMENT = rf"(?:(?:{FACTOR})(?:\^{BRACED})? *)+"
RECIPROCALS = {"coth": "tanh", "sech": "cosh", "csch": "sinh"}


def _exact(match: re.Match[str]) -> str:
    return rf"(\frac{{{int(match[1] + match[2])}}}{{{10 ** len(match[2])}}})"


# Left alone, the parser reads 0.1 as a binary float, 3(4) as the mixed number 7, x(x+1) as a call,
# and \ln 2 \cdot x as \ln(2x). It drops degrees.
CLARIFICATIONS: Rewrites = [
    (r"(?<![\d.^_])(\d+) ?(\\frac\{\d+\}\{\d+\})", r"(\1+\2)"),
    (r"([\d.]+) ?°", r"(\1 \\cdot \\frac{\\pi}{180})"),
    (r"(\d*)\.(\d+)", _exact),
    (rf"(\\(?:{FUNCTIONS})(?![a-z])(?: *[_^] *(?:{BRACED}|\w))*+) *({ARGUMENT})", r"\1(\2)"),
    (
        rf"\\(coth|sech|csch)((?:\^\{{\d\}})? *{ROUND})",
        lambda m: rf"\frac{{1}}{{\{RECIPROCALS[m[1]]}{m[2]}}}",
    ),
    (r"((?<![\d_^])\d++|\)|\\frac\{\d+\}\{\d+\}) ?(?=(?:[({\[]|\\frac\{)+\d)", r"\1 \\cdot "),
    (r"\) ?(?=\d)", r") \\cdot "),
    (rf"(?<![\\a-z_])(?<!_ )([{STAND_INS}ei](?:\^{BRACED})?) *(?=[(\[])", r"\1 \\cdot "),
]


def _rewritten(latex: str, rewrites: Rewrites) -> str:
    for pattern, replacement in rewrites:
        latex = re.sub(pattern, replacement, latex)
    return latex


def differentiated_by(latex: str) -> set[str]:
    """The `t` of each `dy/dt`, which parsing drops."""
    return {match[3] or match[4] for match in LEIBNIZ.finditer(latex)}


@lru_cache(maxsize=4096)
def parse(latex: str) -> Any:
    """The expression, relation or set, with every derivative as a symbol. None if unreadable."""
    if NO_FORMULA.search(re.sub(r"_\d", "_{0}", latex)):
        return None
    latex = _rewritten(latex, DERIVATIVES)
    for function in re.findall(r"([a-zA-Z])'", latex):  # Beside y', y(t) is y.
        latex = re.sub(rf"(?<![\\a-zA-Z])({function}'*)\([tx]\)", r"\1", latex)
    latex = re.sub(r"(?<![_{])\\text\{([a-z]+)\}", _as_variables, latex)
    latex = re.sub(r"(?<![\\a-zA-Z{])(?:[a-zA-Z]{3,} ?)+", _as_words, latex)
    latex = re.sub(rf"(?<=[a-zA-Z])(\^{BRACED})(_(?:{BRACED}|\w))", r"\2\1", latex)
    tokens = list(TOKEN.finditer(latex))
    names = list(dict.fromkeys(_name(token) for token in tokens if token["symbol"]))
    if len(names) > len(STAND_INS) or any(map(_is_unknown_operator, tokens)):
        return None
    if names and re.search("gcd|lcm", latex):  # As polynomials, any two symbols are coprime.
        return None
    letters = dict(zip(names, STAND_INS, strict=False))
    parsed = _parse(TOKEN.sub(lambda m: f" {letters[_name(m)]} " if m["symbol"] else m[0], latex))
    if parsed is None:
        return None
    symbols = {letter: sympy.Symbol(name) for name, letter in letters.items()}
    symbols |= {"i": sympy.I, "f": sympy.Symbol("f")}
    calls = {call.name for call in parsed.atoms(AppliedUndef)}
    if calls - {"f"} or any(str(one) not in symbols for one in parsed.free_symbols):
        return None  # The parser made up a name, so it misread something.
    renamed = {one: symbols[str(one)] for one in parsed.free_symbols}
    if isinstance(parsed, Relational):  # Left alone, sympy would reduce x^2 = -1 to False.
        return parsed.func(*(side.xreplace(renamed) for side in parsed.args), evaluate=False)
    return parsed.xreplace(renamed)


def _is_unknown_operator(token: re.Match[str]) -> bool:
    is_command = token["symbol"] and token[0].startswith("\\") and token[0][1:].isalpha()
    return bool(token["operator"] or (is_command and token.string.startswith("{", token.end())))


def _as_variables(match: re.Match[str]) -> str:
    return f" {match[1]}" if is_product(match[1]) else match[0]


def _as_words(match: re.Match[str]) -> str:
    is_variables = all(is_product(word) or word.isupper() for word in match[0].split())
    return match[0] if is_variables else rf"\text{{{match[0]}}}"


def _name(token: re.Match[str]) -> str:
    """One spelling for `x_1` and `x_{1}`, and for `\\phi` and `\\varphi`. Words keep their mark."""
    name, _, subscript = token[0].partition("_")
    subscript = re.sub(r"\\text|[{} ]", "", subscript)
    name = re.sub(r"(?<=\\)var|^\\text\{ ?(?=[a-zA-Z] ?\})", "", name.strip())
    name = name if name.startswith(r"\text") else re.sub("[{} ]", "", name)
    return f"{name}_{subscript}" if subscript else name


@lru_cache(maxsize=4096)
def _parse(latex: str) -> Any:
    latex = re.sub(r"([_^]) *([a-zA-Z]|\\pi)", r"\1{\2}", " ".join(latex.split()))
    latex = re.sub(r"(?<=\{) | (?=[}^])", "", latex)
    try:
        parsed = latex2sympy(
            normalize_latex(_rewritten(latex, CLARIFICATIONS), REPAIRS),
            normalization_config=None,
            conversion_config=CONVERSION,
        )
        if parsed.is_Matrix or (isinstance(parsed, sympy.Expr) and parsed.has(sympy.MatrixBase)):
            return sympy.ImmutableMatrix(parsed.doit())
        if isinstance(parsed, sympy.Expr):
            return parsed.doit().replace(_is_odd_root_of_minus_one, lambda root: (-1) ** root.exp.p)
        return parsed if isinstance(parsed, sympy.Basic) else None
    except MemoryError:
        raise
    except Exception:
        return None


def _is_odd_root_of_minus_one(part: Any) -> bool:
    return bool(part.is_Pow and part.base == -1 and part.exp.is_Rational and part.exp.q % 2)
