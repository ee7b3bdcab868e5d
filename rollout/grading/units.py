"""Separates a quantity from its unit, and says whether two units agree. None are converted."""

import re
from fractions import Fraction
from string import ascii_lowercase
from typing import NamedTuple

from rollout.grading.notation import bare
from rollout.grading.numerals import MAGNITUDES, PARTS, WORDS, read_number

SPELLINGS = """
    m meter metre, km kilometer kilometre, cm centimeter centimetre, mm millimeter millimetre,
    dm decimeter decimetre, nm nanometer nanometre, in inch inche, ft foot feet, yd yard, mi mile,
    acre, ha hectare, l liter litre, ml milliliter millilitre, gal gallon, qt quart, pt pint, cup,
    tbsp tablespoon, tsp teaspoon, g gram gramme gm, kg kilogram kilo, mg milligram, lb pound £,
    oz ounce, ton tonne, ms millisecond, s sec second, min minute, h hr hour, day, wk week,
    mo month, yr year, decade, century centurie, $ dollar usd buck, ¢ cent, € euro eur, ¥ yen,
    ₹ rupee, ° deg degree, rad radian, c celsius centigrade, f fahrenheit, k kelvin, n newton,
    j joule, kj kilojoule, cal calorie, kcal kilocalorie, w watt, kw kilowatt, kwh, v volt,
    amp ampere, ohm, hz hertz, khz kilohertz, mhz megahertz, pa pascal, kpa kilopascal, atm,
    mol mole, byte, kb kilobyte, mb megabyte, gb gigabyte, tb terabyte
"""
MEASURES = {word: group.split()[0] for group in SPELLINGS.split(",") for word in group.split()}
COMPOUNDS = {"mph": "mi / h", "kph": "km / h", "kmph": "km / h", "mpg": "mi / gal", "cc": "cm 3"}
POWERS = {"square": "2", "sq": "2", "cubic": "3", "cu": "3"}
PERCENT = Fraction(1, 100)
SCALES = {word: Fraction(size) for word, size in MAGNITUDES.items()} | {
    "dozen": Fraction(12),
    **dict.fromkeys(("%", "percent", "percentage", "pct"), PERCENT),
    **{word: Fraction(1, size) for word, size in PARTS.items() if word != "quarter"},
}
CURRENCIES = "$€£¥₹"

FILLER = re.compile(r"units?|of|the|an?|each|total|more|old|long|tall|wide|high|left|st|nd|rd|th")
# After a number, these words change what it says, so they are never dropped as a unit.
OPERATIVE = re.compile(
    r"or|and|not|no|least|most|than|plus|minus|over|divided|root|factorial|squared|cubed|power"
    r"|mod|modulo|base|maybe|perhaps|possibly|if|is|sin|cos|tan|cot|sec|csc|log|exp|sqrt|pi"
)
FOREIGN_SCALE = re.compile("[百千万亿]")
WORD = re.compile(r"[^\W\d]+|-?\d|[%°/¢$€£¥₹]")
POWER = r"(?: ?\^\{-?\d\})?"
TRAILER = re.compile(
    rf"(?:\\text\{{(?P<text>(?:[^{{}}\d]|\^\{{-?\d\}})*)\}}{POWER}|(?P<sign>[%¢$€£]|° ?[CF]?)"
    rf"|(?<=[\d}}])\^\{{(?:\\text\{{)?(?:st|nd|rd|th)\}}?\}}"
    rf"|(?<![\\a-zA-Z])(?P<word>[a-zA-Z]{{2,}}(?:/[a-zA-Z]+)?|[a-z]/(?:s|h|hr|min)\b)\.?{POWER})"
    r"(?: ?(?:/|\\cdot))? ?$"
)
BRACKETED = re.compile(
    r"(?<=[\d}])( ?)\(((?:\\text\{[a-zA-Z ]+\}|[a-zA-Z /.'%°$]|-(?=[a-z]{3})|\^\{[23]\})++)\)$"
)
# Any other pair of letters that touches a number is a product of variables, such as 5mg or 2ab.
TOUCHING = ("cm", "km", "mm", "kg", "ft", "lb", "oz", "ml", "mL")
ORDINAL = re.compile(r"\d*(?:1st|2nd|3rd|[04-9]th|1\dth)")


class Unit(NamedTuple):
    scale: Fraction | None = None
    """What "million" or "%" multiplies by."""
    measure: tuple[str, ...] = ()
    """Known units, each in one spelling: ("mi", "/", "h")."""
    nouns: frozenset[str] = frozenset()
    """Any other words: what is being counted."""
    per: tuple[str, ...] = ()
    """The "day" of "apples per day", which may be left out."""
    direction: int = 0
    """1 for "more", and -1 for "fewer"."""


NO_UNIT = Unit()


def is_product(word: str) -> bool:
    """Whether bare letters are variables: a pair, neighbours such as `cab`, or no vowel: `mgh`."""
    letters = word.lower()
    neighbours = word.islower() and "".join(sorted(word)) in ascii_lowercase
    if len(word) > 2 and word.isupper():
        return False  # A name or an ordering, such as XYZ.
    return (
        len(word) < 3
        or neighbours
        or not re.search("[aeiou]" if "x" in letters else "[aeiouy]", letters)
    )


def measure_of(word: str) -> str | None:
    word = word.lower()
    return MEASURES.get(word) or MEASURES.get(word.removesuffix("s")) or COMPOUNDS.get(word)


def _unbracketed(text: str) -> str:
    r"""`14 (trees)` as `14\text{ trees}`. But `2(ab)` and `2 (x)` are products."""
    match = BRACKETED.search(text) if text.endswith(")") else None
    if not match or read_number(text[: match.start()].lstrip(CURRENCIES)) is None:
        return text
    words = re.findall("[a-zA-Z]+", bare(match[2]))
    is_known = all(measure_of(word) or word in POWERS for word in words)
    is_measure = is_known and (match[1] or not words)
    is_noun = not all(map(is_product, words)) or re.fullmatch("[A-Z]{2,}s", match[2])  # CDs
    if is_measure or is_noun:
        return rf"{text[: match.start()]}\text{{ {bare(match[2])}}}"
    return text


def split_unit(text: str) -> tuple[str, Unit]:
    """Take the currency from the front of normalised text, and the unit from its end."""
    body, currency = _unbracketed(text), ""
    if match := re.match(rf"(-?) ?([{CURRENCIES}]) ?", body):
        body, currency = match[1] + body[match.end() :], match[2]
    end = len(body)
    while (match := TRAILER.search(body, max(0, end - 80), end)) and _is_unit(match):
        end = match.start()
    spelled = re.sub(r"\bM(?=(?:W|J|V|N|Pa)\b)", "mega", bare(body[end:]))  # MW is not mW.
    words = WORD.findall(f"{currency} {spelled}".replace(r"\cdot", " ").lower())
    quantity = body[:end].strip()
    if not words or not quantity or quantity.endswith(tuple("+-*/^_=(")):
        return text, NO_UNIT
    if "°" in words and re.search(r"\\(?:sin|cos|tan|cot|sec|csc)|°", quantity):
        return text, NO_UNIT
    unit = _read_unit(words)
    return (text, NO_UNIT) if unit is None else (quantity, unit)


def _is_unit(match: re.Match[str]) -> bool:
    word = match["word"]
    if word is None or "/" in word:
        return word is None or bool(measure_of(word.partition("/")[0]))
    if match.start() and match.string[match.start() - 1] != " ":
        if ORDINAL.fullmatch(match.string, 0, match.end("word")):
            return True
        return word in TOUCHING or (len(word) > 2 and bool(measure_of(word) or word in SCALES))
    is_known = measure_of(word) or word in POWERS or FILLER.fullmatch(word)
    return bool(is_known) or not is_product(word)


def _read_unit(words: list[str]) -> Unit | None:
    scale, measure, nouns, power = None, list[str](), set[str](), ""
    phrase = " ".join(words).replace("per cent", "%")
    for word in re.sub(r" (?:an?|each|every) (?=\w)", " per ", phrase).split():
        if (size := SCALES.get(word.removesuffix("s"))) and not nouns and "/" not in measure:
            scale = size * (scale or 1)
        elif word in POWERS:
            power = POWERS[word]
        elif word in ("per", "/"):
            measure.append("/")
        elif (known := measure_of(word)) and not (word == "in" and (measure or nouns)):
            if known not in measure[:1] or known not in CURRENCIES:
                measure += [*known.split(), *power]
        elif word in ("squared", "cubed") and (measure or "units" in words):
            if measure:
                measure.append("2" if word == "squared" else "3")
        elif word[-1].isdigit():
            if measure and word[0] == "-":
                measure[-1:] = ["/", measure[-1]]
            if measure and word[-1] != "1":
                measure.append(word[-1])
        elif OPERATIVE.fullmatch(word) or word in WORDS or FOREIGN_SCALE.search(word):
            return None
        elif not FILLER.fullmatch(word) and word != "in":
            nouns.add(re.sub(r"(?:ie|e|y)?s?$", "", word))
    per: list[str] = []
    if measure[:1] == ["/"] or measure[-1:] == ["/"] or (measure and measure[0] in CURRENCIES):
        # "Apples per day" and "$ per day" still count apples and dollars.
        cut = measure.index("/") if "/" in measure else len(measure)
        measure, per = measure[:cut], measure[cut + 1 :]
    if measure[:1] == ["°"] and len(measure) == 2:
        nouns.add(measure.pop())
    direction = ("more" in words) - ("fewer" in words or "less" in words)
    return Unit(scale, tuple(measure), frozenset(nouns), tuple(per), direction)


def agree(first: Unit, second: Unit) -> bool:
    """A unit may be left out. Where both sides give one, it must be the same."""
    if first == NO_UNIT or second == NO_UNIT:
        return True
    if first.direction * second.direction < 0:
        return False
    if first.per and second.per and first.per != second.per:
        return False
    same_things = first.nouns <= second.nouns or second.nouns <= first.nouns
    if first.measure and second.measure:
        return first.measure == second.measure and same_things
    if (first.measure or first.nouns) and (second.measure or second.nouns):
        return bool(first.nouns and second.nouns) and same_things
    return True
