"""Says what kind of thing an answer is: a number, a time, a list, an interval, a formula..."""

import re
from dataclasses import replace
from functools import lru_cache

from rollout.grading.notation import FUNCTIONS, bare, normalise, split
from rollout.grading.numerals import GROUPED, read_number, read_spelled
from rollout.grading.units import NO_UNIT, is_product, split_unit
from rollout.grading.values import (
    MAX_ANSWER,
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

MAX_DEPTH = 6


def _pattern(*parts: str) -> re.Pattern[str]:
    return re.compile("".join(parts))


VARIABLE = rf"(?:[a-zA-Z]|\\(?!pi|infty|sqrt|{FUNCTIONS})[a-z]+)(?:_\w|_\{{[^{{}}]*\}})?"
NAME = _pattern(
    rf"(?:(?:\\Delta ?)?{VARIABLE}|[a-zA-Z]-[a-z]{{3,}}|\\text\{{[^{{}}]*\}}|",
    r"(?:m? ?\\angle ?)?[A-Z]{1,4}|[A-Za-z][a-z]{2,}",
    r"(?: [A-Za-z]+)*|\\(?:overline|vec|hat) ?\{\w+\})(?:'|\^\{-1\})?",
    r"(?: ?\((?![^()]*(?:[a-z] ?[-+]|[\w}] ?[-+] ?\d*[a-z]))[^()]*\))?",  # x(x+1) is a product.
    rf"|\({VARIABLE}(?:, ?{VARIABLE})+\)",
)
ARITHMETIC = _pattern(r"(?:[^a-zA-Z\\]|\\(?:times|cdot|div|frac|sqrt|binom|pi)|\\text\{[^{}]*\})+")
JOINER = r",? ?(?:\\text\{ ?,? ?(?:and|or) ?\}|\b(?:and|or)\b)|;"
COMMA = _pattern(JOINER, "|,")
SPACED_COMMA = _pattern(JOINER, r"|,(?!\d{3}(?!\d))")
THOUSANDS = _pattern(rf"(?<![\d.,])(?:{GROUPED})(?!,?\d)")
UNION = _pattern(r"\\cup(?![a-z])|(?<=[)\]]) ?[Uu] ?(?=[(\[])")
NEXT_AMOUNT = _pattern(r"(?<=[a-z ][a-z ]\}) ?(?=\d)|(?<=[a-z]{2}) (?=\d)")
EQUALS = _pattern("=")
APPROX = _pattern(r"\\approx")
ORDER = _pattern(r"(<|>|\\le(?![a-z])|\\ge(?![a-z]))")
RELATION = _pattern(r"[=<>]|\\(?:le|ge|neq?|in|cup|cap|setminus|mathbb|equiv)(?![a-z])")
MEMBER = _pattern(rf"({VARIABLE}) ?\\in(?![a-z]) ?(.+)")
BUILDER = _pattern(rf"\\\{{ ?{VARIABLE}(?: ?\\in ?\\mathbb\{{R\}})? ?(?:\||:|\\mid) ?(.+)\\\}}")
BRACKETED = _pattern(r"(\(|\[|\\?\{)(.*?)(\)|\]|\\?\})")
MATRIX = _pattern(
    r"[(\[]? ?\\begin\{(?:[pb]?matrix\}|array\}\{[lcr]+\})(.*)\\end\{\w+\} ?[)\]]?",
)
CLOCK = _pattern(r"(?i)([01]?\d|2[0-4])((?: ?: ?[0-5]\d){0,2}) ?(?:([ap])\.? ?m\.?|(o'clock))?")
NUMERAL = _pattern(
    r"\(?(-?[\dA-Za-z]+(?:\.[\dA-Z]+)?) ?\)? ?",
    r"(?:_ ?\{? ?\(?(\d{1,2}|[a-z]{3,})\)? ?\}?|\(?(?:in )?base[ -](\d{1,2}|[a-z]+)\)?)",
)
DATE = _pattern(r"\d{4}([-/])\d\d\1\d\d|\d\d?([-/])\d\d?\2(?:19|20)\d\d")
OPTION = _pattern(r"(?:\\text\{ ?)?\(([A-J])\)(?:\}|(?= )) ?(?![-+*/^])(.+)")
LETTER = _pattern(r"(?i:(?:option|choice) )?\(? ?([A-J]) ?\)?")
WORDY = _pattern(r"(?:[^\W\d_]|[ '.,!-])+")
HEDGE = _pattern(
    r"(?i)(?:\\text\{ ?)?(?:approximately|about|roughly|exactly",
    r"|(?:the )?(?:final )?answer(?: is:?|:))(?: ?\}| ) ?",
)
LABEL = _pattern(
    r"(?:\\text\{ ?)?((?:No )?[A-Za-z][a-z]{2,}(?: [a-z]+){0,2}) ?(?:: ?\}|\}? ?:) ?(.+)"
)
QUALIFIER = re.compile(
    r"""(?x) [,;]?\ ?(?:
        (?:\\text\{[ ,(]*|\(|(?<=\ ))
        (?=(?:for|where|when(?:ever)?|if|with|provided|assuming)\b|\\forall)  # for odd k
      | (?<=[,;( ])\(?(?=(?:\w,\ ?)*\w\ ?\\in\ ?\\mathbb)                     # , k \in \mathbb{Z}
      | (?<=[,;(])\ ?(?=(?:\\text\{\ ?)?\w\ ?(?:\\text\{)?\ (?:is|an?|any)\ )   # , C is a constant
      | ,\ ?(?=\w\ ?=[^=]*(?:dots|\.\.\.)$)                                   # , n = 0, 1, ...
      | (?:\ \(|,\ )(?=\w\ ?(?:[<>]|\\in\b|\\[lgn]eq?\b)[^,]*$)                  # (x > 0)
    )"""
)
DECLARATION = re.compile(
    r"""(?x) (?: \b(?:for|where|with|all|any|some|every|each|is|are|an?|and|arbitrary)\b | [ ,.()}]
    | \b(?:real|constant|integer|number)s?\b | \\forall | \\in\ ?\\mathbb\ ?\{?[ZR]
    | \b(?P<variable>[a-zA-Z])(?:_\{?\d)?\b )++"""
)
"""A condition that only says what a letter is, such as "for any integer k"."""
SYNONYMS = {
    r"(-\infty,\infty)": r"\\mathbb ?\{?R\}?|(?i:all real(?:s| numbers))",
    r"\{\}": r"\\emptyset|\\varnothing|\\oslash|(?i:(?:the )?empty set|no (?:real )?solutions?)",
    r"\infty": r"\+ ?\\infty|(?i:\+?inf(?:inity)?)",
    r"-\infty": r"- \\infty|(?i:(?:-|negative )inf(?:inity)?)",
}
SYNONYM = _pattern("|".join(f"({pattern})" for pattern in SYNONYMS.values()))


@lru_cache(maxsize=8192)
def read_value(answer: str) -> Value:
    if len(answer) > MAX_ANSWER:
        return Words(answer)
    return _read(normalise(answer), 0)


def _read(text: str, depth: int) -> Value:
    text = text.strip()
    if (number := read_number(text)) is not None:
        return Amount(text, number)
    if depth > MAX_DEPTH:
        return Amount(text, None)
    if match := HEDGE.match(text):
        text = text[match.end() :]
    if match := SYNONYM.fullmatch(bare(text)):
        text = list(SYNONYMS)[(match.lastindex or 1) - 1]
    for reader in (_literal, _option, _qualified, _list, _labelled, _relation, _bracketed, _words):
        if value := reader(text, depth + 1):
            return value
    return _amount(text, depth + 1)


def _literal(text: str, depth: int) -> Value | None:
    """Dates, times and numerals, whose digits are no quantity."""
    plain = bare(text)
    if DATE.fullmatch(plain):
        return Words(re.sub(r"\b0", "", plain))
    plain = {"noon": "12 pm", "midnight": "12 am"}.get(plain.lower(), plain)
    # 2am could be a product, but no one means that.
    if (match := CLOCK.fullmatch(plain)) and (match[2] or match[3] or match[4]):
        hour, rest = int(match[1]), tuple(map(int, match[2].split(":")[1:])) or (0,)
        afternoon = match[3].lower() == "p" if match[3] else None
        if hour > 12 or hour == 0:
            afternoon = 12 < hour < 24
        return Clock(plain.replace(" ", ""), hour % 12, rest, afternoon)
    if (match := NUMERAL.fullmatch(plain)) and not re.fullmatch("-?[A-Za-z]", match[1]):
        base = read_number(match[2] or match[3]) or read_spelled(match[2] or match[3])
        if base == 10 and (number := read_number(match[1])) is not None:
            return Amount(text, number)
        # 2x_1 is a product, and 2A_{16} a numeral.
        if base and (base > 10 or not re.search("[A-Za-z]", match[1])):
            return Numeral(text, match[1].upper().lstrip("0"), int(base))
    return None


def _option(text: str, depth: int) -> Value | None:
    if (match := LETTER.fullmatch(bare(text))) and match[0] != text.strip("()"):
        return Words(match[1].lower())
    if (match := OPTION.fullmatch(text)) and not COMMA.match(match[2]):
        rest = match[2] if match[2].count("{") == match[2].count("}") else rf"\text{{{match[2]}"
        if not re.search(r"\([A-J]\)", rest):
            return Option(text, Words(match[1].lower()), _read(rest, depth))
    return None


def _qualified(text: str, depth: int) -> Value | None:
    for match in QUALIFIER.finditer(text):
        body = text[: match.start()].rstrip(",;( ")
        condition = bare(text[match.start() :]).strip(",; ")
        if not re.search(r"[\d\\=^+<>]", bare(body)) or not _balanced(body):
            continue
        declared = DECLARATION.fullmatch(condition)
        if RELATION.search(body.replace("=", "")):
            # `x < 0, x > 1` is a list, and `x > 0 for integer x` is not `x > 0`.
            if not declared and not condition[:2].isalpha():
                continue
        elif declared and (declared["variable"] or "") in body:
            return _read(body, depth)
        return Qualified(text, _read(body, depth), condition)
    return None


def _labelled(text: str, depth: int) -> Value | None:
    """`tip: 6 ft/s` names its value as `tip = 6 ft/s` does."""
    match = LABEL.fullmatch(text)
    if not match or not re.search(r"[\d\\]", bare(match[2])):
        return None
    if "=" in match[2]:
        return _read(match[2], depth)
    return Named(text, match[1].replace(" ", ""), _read(match[2], depth))


def _items(text: str, bracketed: bool = False) -> list[str]:
    """A comma before three digits groups thousands, unless it is all that divides a pair."""
    text = re.sub(r"(?<=\d),(?=0\d\d(?![\d.]))", "", text) if bracketed else text
    if re.search(rf", |{JOINER}", text):
        return split(text, SPACED_COMMA)
    return split(text if bracketed else _ungroup(text), COMMA)


def _ungroup(text: str) -> str:
    if text.startswith(("(", "[", r"\{")) or re.search(r"(?:=|\\in) ?[(\[]", text):
        return text
    return THOUSANDS.sub(lambda match: match[0].replace(",", ""), text)


def _signs(items: list[str]) -> list[str]:
    """Spell out each item that has a plus-or-minus sign as two."""
    spelled = []
    for item in filter(None, items):
        if not re.search(r"\\(?:pm|mp)(?![a-z])", item):
            spelled.append(item)
            continue
        for plus, minus in (("+", "-"), ("-", "+")):
            spelled.append(re.sub(r"\\pm(?![a-z])", plus, item).replace(r"\mp", minus))
    return spelled


def _list(text: str, depth: int) -> Value | None:
    if (match := re.fullmatch(r"\\text\{([^{}]*)\}", text)) and re.search(r"\d|,| and | or ", text):
        return _read(re.sub(r"(?<=\d) ([a-zA-Z])$", r"\\text{ \1}", match[1].strip()), depth)
    if len(parts := split(text, UNION)) > 1:
        return Collection(text, "U", tuple(_read(part, depth) for part in parts))
    if read_spelled(bare(text)) is not None:
        return None
    parts = _items(text)
    if not (len(parts) == 1 and text.startswith(r"\{")):
        parts = _signs(parts)
    if len(parts) < 2:
        return None
    items = tuple(_read(part, depth) for part in parts)
    return _overlap(text, items) or Collection(text, "", items)


def _overlap(text: str, items: tuple[Value, ...]) -> Value | None:
    """`x > 1 and x < 3` is one interval."""
    if len(items) == 2 and not re.search(r"\bor\b", text):
        for first, second in (items, items[::-1]):
            match first, second:
                case (
                    Named(
                        name=name, value=Collection(brackets=left, items=(low, Value(r"\infty")))
                    ),
                    Named(value=Collection(brackets=right, items=(Value(r"-\infty"), high))),
                ) if name == second.name:
                    return _interval(text, name, left[0] + right[1], low, high)
    return None


def _interval(text: str, name: str, brackets: str, low: Value, high: Value) -> Named:
    spelled = f"{brackets[0]}{low.text},{high.text}{brackets[1]}"
    return Named(text, name, Collection(spelled, brackets, (low, high)))


def _relation(text: str, depth: int) -> Value | None:
    if match := BUILDER.fullmatch(text):
        return _read(match[1], depth)
    if len(sides := split(text, APPROX)) > 1:
        exact = sides[0] and not NAME.fullmatch(sides[0])
        return _read(sides[0] if exact else sides[1], depth)
    if match := MEMBER.fullmatch(text):
        return Named(text, match[1], _read(match[2], depth))
    if len(sides := split(text, EQUALS)) > 1:
        if NAME.fullmatch(sides[0]) and not (sides[0].isalpha() and _is_term(sides[0])):
            return _named(sides[0], sides[-1], depth)
        if re.fullmatch(VARIABLE, sides[-1]) and ARITHMETIC.fullmatch(sides[0]):
            return Named(text, sides[-1], _read(sides[0], depth))
        if not sides[0] or all(map(ARITHMETIC.fullmatch, sides)):
            return _read(sides[-1], depth)
        return Relation(text)
    if len(split(text, ORDER)) > 1:
        return _inequality(text, depth) or Relation(text)
    return None


def _named(left: str, right: str, depth: int) -> Value:
    """`(w, h) = (9, 4)` names each of its values."""
    name, value = re.sub(r" |(?<=_)\{(\w+)\}", r"\1", bare(left)), _read(right, depth)
    names = name[1:-1].split(",") if name.startswith("(") else []
    if isinstance(value, Collection) and value.brackets == "()" and len(value.items) == len(names):
        pairs = zip(names, value.items, strict=True)
        return replace(value, items=tuple(Named(f"{n}={v.text}", n, v) for n, v in pairs))
    return Named(f"{left}={right}", name, value)


def _is_term(letters: str) -> bool:
    return len(letters) > 1 and letters.islower() and is_product(letters)


def _inequality(text: str, depth: int) -> Value | None:
    """Bounds on one variable, as an interval."""
    parts = [part.strip() for part in ORDER.split(text)]
    if set(parts[1::2]) <= {">", r"\ge"}:
        parts.reverse()
    elif not set(parts[1::2]) <= {"<", r"\le"}:
        return None
    variables = [place for place in range(0, len(parts), 2) if re.fullmatch(VARIABLE, parts[place])]
    if len(variables) != 1 or not all(map(ARITHMETIC.fullmatch, _bounds(parts, variables[0]))):
        return None
    if len(parts) == 3:
        parts = [r"-\infty", "<", *parts] if variables == [0] else [*parts, "<", r"\infty"]
    elif len(parts) != 5 or variables != [2]:
        return None
    opening = "(" if parts[1] in "<>" else "["
    closing = ")" if parts[3] in "<>" else "]"
    low, high = _read(parts[0], depth), _read(parts[4], depth)
    return _interval(text, parts[2], opening + closing, low, high)


def _bounds(parts: list[str], variable: int) -> list[str]:
    return [part.replace(r"\infty", "0") for part in parts[::2] if part != parts[variable]]


def _bracketed(text: str, depth: int) -> Value | None:
    if match := MATRIX.fullmatch(text):
        rows = [row.split("&") for row in match[1].split("\\\\") if row.strip()]
        cells = [tuple(_read(cell, depth) for cell in row) for row in rows]
        if len(rows) == 1 or all(len(row) == 1 for row in rows):
            column = len(rows) > 1
            return Collection(text, "V" if column else "R", tuple(c for row in cells for c in row))
        return Collection(text, "M", tuple(Collection("", "R", row) for row in cells))
    match = BRACKETED.fullmatch(text)
    if not match or not _balanced(match[2]):
        return None
    brackets, parts = match[1][-1] + match[3][-1], _items(match[2], bracketed=True)
    if brackets == "{}" and (len(parts) > 1 or match[1] != "{"):
        return Collection(text, brackets, tuple(_read(part, depth) for part in _signs(parts)))
    if len(parts) > 1:
        return Collection(text, brackets, tuple(_read(part, depth) for part in parts))
    return _read(match[2], depth) if brackets in ("()", "{}") else None


def _balanced(text: str) -> bool:
    depth = 0
    for bracket in re.findall(r"[(\[{}\])]", text):
        depth += 1 if bracket in "([{" else -1
        if depth < 0:
            return False
    return depth == 0


def _words(text: str, depth: int) -> Value | None:
    plain = bare(text)
    if (number := read_spelled(plain)) is not None:
        return Amount(str(number), number)
    words = re.findall(r"[^\W\d_]+", plain)
    if not words or not WORDY.fullmatch(plain):
        return None
    unmarked = plain == text and text.isascii() and text.lower() not in ("no", "on", "up")
    if unmarked and all(map(is_product, words)):
        return None
    words = " ".join(words).casefold().split()
    has_article = len(words) > 1 and words[0] in ("the", "a", "an")
    return Words(" ".join(words[1:] if has_article else words))


def _amount(text: str, depth: int) -> Value:
    if len(steps := split(text, NEXT_AMOUNT)) > 1:  # 2 hours 30 minutes
        items = tuple(_read(step, depth) for step in steps)
        if all(isinstance(item, Amount) and item.unit != NO_UNIT for item in items):
            return Collection(text, "", items)
    text = re.sub(r"(?<=\d) ?([\u4e00-\u9fff]{1,3})$", r"\\text{\1}", text)  # 13本
    body, unit = split_unit(text)
    if body != text:
        value = _read(body, depth)
        if isinstance(value, Amount) and value.unit == NO_UNIT:
            return replace(value, unit=unit)
        if isinstance(value, Collection | Numeral | Clock) and not unit.scale:
            return Measured(text, value, unit)
    if len(split(text, RELATION)) > 1 or text.startswith(r"\{"):
        return Relation(text)
    if len(terms := split(text, re.compile(":"))) > 1:
        return Collection(text, ":", tuple(_read(term, depth) for term in terms))
    text = _ungroup(text)
    if (number := read_number(text)) is not None:
        return Amount(text, number)
    return Amount(re.sub(r"(?<=\d)[eE]([-+]?\d{3,})", r"\\times 10^{\1}", text), None)
