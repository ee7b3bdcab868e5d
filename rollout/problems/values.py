"""Cells as text: a gold however its number was typed, and a whole row as JSON."""

import ast
import base64
import json
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from rollout.errors import UsageError
from rollout.problems.backslashes import restored

MISSING = frozenset({"NA", "N/A", "NaN", "nan", "NULL", "null", "\\N"})
"""How R, pandas and databases write an empty cell."""

_TOKEN = re.compile(r"[a-zA-Z0-9]+|\S")
_SURROGATE = re.compile("[\ud800-\udfff]")
_GROUPED = r"[1-9]\d{0,2}(?:[%s\u00a0\u202f\u2009'\u2019]\d{3})+"
_NUMBER = {
    "point": re.compile(rf"(-?)(0|[1-9]\d*|{_GROUPED % ','})(?:\.(\d+))?", re.ASCII),
    "comma": re.compile(rf"(-?)(0|[1-9]\d*|{_GROUPED % '. '})(?:,(\d+))?", re.ASCII),
}
# Typeset minus signs, and the full-width comma, minus, point and digits of East Asian keyboards.
_TO_ASCII = {0x2212: "-", 0x2013: "-"} | {
    code: chr(code - 0xFEE0) for code in range(0xFF0C, 0xFF1A)
}
_PAIR = re.compile(r"-?\d+,(0|[1-9]\d*)")
# As programs print it, with a sign and two digits. `2e-1` may well mean 2e - 1.
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE][+-]\d{2,3}", re.ASCII)


class WrittenFloat(float):
    """A JSON number that keeps its digits, since a float may not hold them all."""

    digits: str


def parse_float(digits: str) -> float:
    number = float(digits)
    if repr(number) != digits:
        number = WrittenFloat(digits)
        number.digits = digits
    return number


def clean(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def cell_text(value: Any) -> str:
    """A cell as trimmed text, with Unix line ends and composed accents. An empty cell gives ""."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", restored(clean(value))).replace("\r\n", "\n").strip()
    if isinstance(value, bytes):
        return cell_text(value.decode(errors="replace"))
    if isinstance(value, WrittenFloat):
        return _positional(value.digits)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and math.isinf(value):
        return r"\infty" if value > 0 else r"-\infty"
    if isinstance(value, float | Decimal):
        return _positional(str(value))
    return to_json(value)


def is_within(part: str, text: str) -> bool:
    """Whether `text` holds `part` as whole words, however the two are spaced."""
    inner, outer = (" ".join(_TOKEN.findall(each)) for each in (part, text))
    return not inner or f" {inner} " in f" {outer} "


def gold_text(value: Any, decimal_mark: str | None = "point") -> str | None:
    """The gold that a cell holds, or None. `18.0` gives `18` and `1,000` gives `1000`.

    Other text stays as typed: `007`, `1/2`, `3.10`, `1,2`. `decimal_mark` is "point", "comma" or
    None for unknown. A cell with two readings is a `UsageError`, which the caller gives a place.
    """
    if isinstance(value, list):
        golds = {gold_text(item, decimal_mark) for item in value} - {None}
        if len(golds) > 1:
            raise UsageError(
                f"the gold is a list of {len(golds)} values, which may be alternatives or parts "
                'of one answer; write it as one text, such as "1, 2"'
            )
        return golds.pop() if golds else None
    text = cell_text(value)
    if not text or not isinstance(value, str):
        return text or None
    if decimal_mark:
        return _number(text, decimal_mark) or text
    point, comma = _number(text, "point"), _number(text, "comma")
    # No spreadsheet shows 1 as 1,000 unasked, but 1.000 is how many show a thousand.
    if comma and comma != point and not text.endswith(",000") and (point or _PAIR.fullmatch(text)):
        raise UsageError(
            f'the gold "{text}" is {comma} if the decimal mark is a comma, and {point or "a list"} '
            "if it is a point; set problems.decimal_mark to comma or point"
        )
    return point or comma or text


def _number(text: str, decimal_mark: str) -> str | None:
    text = text.translate(_TO_ASCII)
    if _SCIENTIFIC.fullmatch(
        pointed := text.replace(",", ".") if decimal_mark == "comma" else text
    ):
        return _positional(pointed)
    if not (match := _NUMBER[decimal_mark].fullmatch(text)):
        return None
    sign, whole, fraction = match.groups("")
    return sign + re.sub(r"\D", "", whole) + (f".{fraction}" if fraction.strip("0") else "")


def _positional(digits: str) -> str:
    """A number's digits with no exponent and no trailing zeros."""
    mantissa, _, exponent = digits.lower().partition("e")
    if len(exponent.lstrip("+-0")) > 3:
        return rf"{mantissa} \times 10^{{{exponent.lstrip('+')}}}"
    text = format(Decimal(digits), "f")
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return "0" if text == "-0" else text


def nested(value: Any) -> Any:
    """The list or object that a cell spells out, as CSV holds one. Any other cell is unchanged."""
    if not isinstance(value, str) or not value.startswith(("[", "{")):
        return value
    try:
        return json.loads(value, parse_float=parse_float)
    except (ValueError, RecursionError):
        pass
    try:
        parsed = ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return value
    # numpy writes ['a' 'b'], which Python would read as ['ab'].
    return parsed if isinstance(parsed, list | dict) and repr(parsed) == value else value


_encode = json.JSONEncoder(ensure_ascii=False).encode


def to_json(value: Any) -> str:
    """Strict JSON for any cell: numbers keep their digits, NaN is null, binary data is base64."""
    if isinstance(value, str):
        return _encode(clean(value))
    if isinstance(value, dict):
        pairs = (f"{to_json(str(key))}: {to_json(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(to_json, value))}]"
    if isinstance(value, WrittenFloat):
        return value.digits
    if isinstance(value, float | Decimal):
        return str(value) if math.isfinite(value) else "null"
    if isinstance(value, bytes):
        return _encode(base64.b64encode(value).decode())
    return _encode(value if value is None or isinstance(value, int) else str(value))
