"""Rewrites the many ways of typing an answer as one kind of LaTeX."""

import re
import unicodedata
from collections.abc import Callable

SYMBOLS = {
    "MINUS SIGN": "-", "EN DASH": "-", "EM DASH": "-", "HYPHEN": "-", "FIGURE DASH": "-",
    "MULTIPLICATION SIGN": r"\times ", "MIDDLE DOT": r"\cdot ", "DOT OPERATOR": r"\cdot ",
    "ASTERISK OPERATOR": "*", "DIVISION SIGN": r"\div ", "FRACTION SLASH": "/",
    "DIVISION SLASH": "/", "RATIO": ":", "PLUS-MINUS SIGN": r"\pm ", "MINUS-OR-PLUS SIGN": r"\mp ",
    "LESS-THAN OR EQUAL TO": r"\le ", "GREATER-THAN OR EQUAL TO": r"\ge ", "NOT EQUAL TO": r"\ne ",
    "ALMOST EQUAL TO": r"\approx ", "INFINITY": r"\infty ", "UNION": r"\cup ",
    "INTERSECTION": r"\cap ", "ELEMENT OF": r"\in ", "EMPTY SET": r"\emptyset ",
    "SQUARE ROOT": "sqrt", "CUBE ROOT": "cbrt", "DEGREE SIGN": r"^\circ ", "ANGLE": r"\angle ",
    "RIGHT SINGLE QUOTATION MARK": "'", "LEFT DOUBLE QUOTATION MARK": '"',
    "RIGHT DOUBLE QUOTATION MARK": '"', "MATHEMATICAL LEFT ANGLE BRACKET": "(",
    "MATHEMATICAL RIGHT ANGLE BRACKET": ")", "IDEOGRAPHIC FULL STOP": ".",
    "IDEOGRAPHIC COMMA": ",", "PRIME": "'", "GREEK CAPITAL LETTER DELTA": r"\Delta ",
    "GREEK SMALL LETTER LAMDA": r"\lambda ",
    "ZERO WIDTH SPACE": "", "ZERO WIDTH NO-BREAK SPACE": "", "WORD JOINER": "",
}  # fmt: skip
GREEK = "pi alpha beta gamma delta epsilon eta theta mu xi rho sigma tau phi psi omega"
FUNCTIONS = r"(?:arc?)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp"
FOREIGN = re.compile("[\u0400-\u1cff\u3040-\ud7af]")
TRANSLATION = {ord(unicodedata.lookup(name)): latex for name, latex in SYMBOLS.items()} | {
    ord(unicodedata.lookup(f"GREEK SMALL LETTER {name}")): f"\\{name} " for name in GREEK.split()
}

# NFKC would run these into the digits before them, and turn 2³ into 23.
RAISED = re.compile("[⁰¹²³⁴-⁹⁺⁻ⁿ]+")
LOWERED = re.compile("[₀-₉]+")
VULGAR = re.compile("[¼-¾⅐-⅞]")

GROUP = r"\{((?:[^{}]|\{[^{}]*\})*+)\}"
BRACKETS = {"angle": ("(", ")"), "brack": ("[", "]"), "brace": (r"\{", r"\}")}


ROUND = r"\(((?:[^()]|\((?:[^()]|\([^()]*\))*+\))*+)\)"
TYPED_CALL = re.compile(
    rf"(\\sqrt(?:\[\w+\])?|\^|\\frac(?:{GROUP})?|\b(?:abs|floor|ceil)) ?{ROUND}"
)
ENCLOSURES = {"abs": "|%s|", "floor": r"\lfloor %s \rfloor", "ceil": r"\lceil %s \rceil"}
MAX_NESTING = 4


def _root(match: re.Match[str]) -> str:
    command = r"\sqrt[3]" if match[1] == "cb" else r"\sqrt"
    return f"{command}{{{match[2]}}}" if match[2] else command


def _with_braces(match: re.Match[str]) -> str:
    r"""`\sqrt(5)`, `2^(n-1)` and `abs(x)`, as LaTeX writes them."""
    command, argument = match[1], match[3]
    if command in ENCLOSURES:
        return ENCLOSURES[command] % argument
    return f"{command}{{{argument}}}"


RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"(?<!\\)\\\\(?=[dt]?frac|sqrt|text|pi\b)", r"\\"),
    (r"(?<=\d)(?:\{,\}|,\\!|\\[,;:! ]|\\thinspace|[~'_ ]) ?(?=\d{3}(?!\d))", ""),
    (r"(?<=\d)\{,\}(?=\d\d?(?![\d{]))", "."),
    (r"(?<=\d)\{,\}(?=\d)", ""),
    (r"(?:\\text)?\{([,:.])\}", r"\1"),
    (r"(?<!\\)\\[()\[\]!]|\\(?:left|right|[bB]igg?[lr]?)(?![a-zA-Z])\.?", ""),
    (r"\\(?:displaystyle|textstyle|rm|bf)(?![a-zA-Z])|\\color\{\w+\}", ""),
    (r"\\\\(?:\[\w+\])?|(\\[,;: ]|\\q?quad|\\thinspace|~)", lambda m: " " if m[1] else r"\\ "),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\(sin|cos|tan|ln)([a-gi-z])\b", r"\\\1 \2"),
    (r"\\(vec|hat) ([a-zA-Z])", r"\\\1{\2}"),
    (r"\\AA\b|Å", r"\\text{ angstrom}"),
    (r"^(\w) ?: ?(\w) ?\\mapsto", r"\1(\2) ="),
    (r"\\lg(?![a-z])", r"\\log_{10}"),
    (r"\\[dt]binom", r"\\binom"),
    (r"\\([lg])eq(?:slant)?(?![a-z])", r"\\\1e "),
    (r"\\([lg])t(?![a-z])", lambda m: "<" if m[1] == "l" else ">"),
    (r"<=|>=", lambda m: r"\le " if m[0] == "<=" else r"\ge "),
    (r"\\([lr])(angle|brace|brack)", lambda m: BRACKETS[m[2]][m[1] == "r"]),
    (r"\\(?:mathbf|boldsymbol|bm|underline|boxed|fbox)\s*" + GROUP, r"\1"),
    (r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:rm|it|sf)|[mh]box)\s*\{", r"\\text{"),
    (r"\\text\{\s*([eij])\}", r"\1"),
    (r"\\frac\{(\\text\{[^{}]*\})\}\{(\\text\{[^{}]*\}(?:\^\{?\d\}?)?)\}", r"\1/\2"),
    (r"\\text\{([^a-zA-Z{}]*)\}", r"\1"),
    (r"\^\s*(?:\{\s*\\circ\s*\}|\\circ|\{o\}|o\b)|\\(?:text)?degree\b", "°"),
    (r"\\([%\d])", r"\1"),
    (r"\\(?:text)?euro\b", "€"),
    (r"\\pounds\b", "£"),
    (r"(?<=\d) (?:\\Omega|Ω)$", r"\\text{ ohm}"),
    (r"\\mu ?\\text\{ ?", r"\\text{ micro"),
    (r"(?<=[\w)])\*\*(?=[\w(-])", "^"),
    (rf"\\(?:operatorname|text) ?\{{ ?({FUNCTIONS})\}}(?= ?[(^\\a-z])", r"\\\1 "),
    (rf"(?<![\\a-zA-Z])(?:pi|(?!sec\b(?! ?\())(?:{FUNCTIONS}))(?![a-zA-Z])", r"\\\g<0>"),
    (r"(?<![\\a-zA-Z])(sq|cb)rt ?([\d.]+|\w)?", _root),
    (r"\\sqrt ?(\w)", r"\\sqrt{\1}"),
    (r"\\frac ?(\w)", r"\\frac{\1}"),
    (r"(\\frac ?\{[^{}]*\}) ?(\w)", r"\1{\2}"),
    (r"\^(-?\d+)", r"^{\1}"),
    (r"\\operatorname ?\{(\w+)\}", r"\\\1 "),
]
REWRITES = [(re.compile(pattern), replacement) for pattern, replacement in RULES]
WRAPPERS = [("**", "**"), ("__", "__"), ("$$", "$$"), ("$", "$"), (r"\(", r"\)"), (r"\[", r"\]")]
WRAPPERS += [("*", "*"), ("_", "_"), ("`", "`"), ('"', '"')]
PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")


def unwrap(text: str) -> str:
    """Remove Markdown, maths delimiters, quotes and a full stop from around the whole text."""
    while True:
        text = text.strip()
        if text.endswith(".") and not text.endswith(("..", "right.")):
            text = text[:-1].rstrip()
        for opening, closing in WRAPPERS:
            inner = text[len(opening) : -len(closing)]
            wrapped = inner and text.startswith(opening) and text.endswith(closing)
            if wrapped and closing not in inner.replace(r"\$", ""):
                text = inner
                break
        else:
            return text


def to_ascii(text: str) -> str:
    """Spell Unicode mathematics in LaTeX. Letters and currency signs stay."""
    if text.isascii():
        return text
    text = RAISED.sub(r"^{\g<0>}", LOWERED.sub(r"_{\g<0>}", VULGAR.sub(r" \g<0>", text)))
    text = text.replace("\N{DOUBLE-STRUCK CAPITAL R}", r"\mathbb{R}").replace("º", "°")
    return unicodedata.normalize("NFKC", text).translate(TRANSLATION)


def normalise(answer: str) -> str:
    """One spelling for spacing, fonts, fractions, degrees and unambiguous digit separators."""
    if PLAIN.fullmatch(answer):
        return answer
    text = " ".join(unwrap(to_ascii(answer)).split())
    if text.count("$") - text.count(r"\$") > 1 and re.search(r"[^\s\\]\$(?!\d)", text):
        text = re.sub(r"(?<!\\)\$", "", text)
    text = text.replace(r"\$", "$")
    for pattern, replacement in REWRITES:
        text = pattern.sub(replacement, text)
    for _ in range(MAX_NESTING if "(" in text else 0):
        text = TYPED_CALL.sub(_with_braces, text)
    return unwrap(" ".join(text.replace("**", "").split()))


def is_foreign(text: str) -> bool:
    """Whether it has letters of a script other than Latin and Greek, whose words we cannot read."""
    return not text.isascii() and bool(FOREIGN.search(text))


def bare(text: str) -> str:
    """Normalised text without its `\\text{...}` wrappers."""
    return " ".join(re.sub(r"\\text\{([^{}]*)\}", r" \1 ", text).split())


def split(text: str, separator: re.Pattern[str]) -> list[str]:
    """Split at the separators that are outside every bracket."""
    parts, start, depth, counted = [], 0, 0, 0
    for match in separator.finditer(text):
        passed = text[counted : match.start()]
        depth += sum(map(passed.count, "([{")) - sum(map(passed.count, ")]}"))
        counted = match.start()
        if depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]
