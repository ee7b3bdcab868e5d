r"""LaTeX typed into JSON with one backslash, which decodes `\times` as a tab and `imes`."""

import json
import re

_CONTROL = re.compile(r"[\x08\f\r\t\n][a-zA-Z]")
_EATEN = re.compile(
    r"""(?=[\x08\f\r\t\n])(?:  # This first test makes a long text several times quicker to search.
    \x08(?=[a-zA-Z])  # No text holds a backspace.
    | \f(?=rac|orall|box|rown|ramebox|ootnote|lat\b|rak|loor)
    | \r(?=ight|angle|floor|ceil|brace|brack|[vV]ert|ule\{|aisebox|(?:ho|m|ef|ank)(?![a-zA-Z]))
    | \t(?=imes|heta|riangle|ext\w*\s?\{|extstyle|frac|binom|ilde|herefore|hinspace|anh|ag\{)
    | \t(?=an(?:[\d({^\\\x08\f\t]|\ [\d(\\\x08\f\t]|\ [a-zA-Z](?![a-zA-Z])))  # \tan 1, \tan x
    | \t(?=o(?:\\|\ [\d+\\-]|\ [a-zA-Z](?![a-zA-Z])))  # \to 0
    | (?<![\n\t])\t(?=au(?:[_^$}/]|\Z))  # \tau_1
    | (?<!\r)\n(?=abla|otin|ot\\|onumber|ewline|exists|parallel|subseteq|earrow|[lg]eq\b)
    | (?<!\r)\n(?=eq(?![a-zA-Z._(]|\ ?\d*\ ?[=:]))  # \neq 0, and not eq1 = ...
    | (?<=[\w)}\ ])\n(?=e\ [\d\\])  # x \ne 0
    )""",
    re.VERBOSE,
)
# Each of these is also a line that starts with a variable, or a tab before a word.
_DOUBTFUL = re.compile(
    r"""(?=[\t\n])(?:
        (?<!\r)\n(?=(?:u|e|i|eg|eq|ot|mid)(?![a-zA-Z]))
        | \t(?=(?:an|o|op|au|t)(?![a-zA-Z]))
    )(?![eit][.)])  # Not "e) 5" or "i.e."
    """,
    re.VERBOSE,
)
# A line seldom breaks just there, so the command is the likelier reading.
_LIKELY = re.compile(r"(?<=[\ =(+*/])\nu(?![a-zA-Z'])|(?<=\w)\nu(?=[.?]?\Z)")
_INLINE_MATH = re.compile(r"(?<![$\\])\$(?!\$)(?:[^$\\]|\\.){1,200}\$(?!\d)")


def restored(text: str) -> str:
    """`text` with the commands that can be nothing else, and any between two dollar signs."""
    if not _CONTROL.search(text):
        return text
    text = _EATEN.sub(_spelled, text)
    if (first := _DOUBTFUL.match(text)) and "\n" not in text[1:]:  # A gold such as \nu.
        text = _spelled(first) + text[1:]
    if _DOUBTFUL.search(text):
        text = _INLINE_MATH.sub(lambda math: _DOUBTFUL.sub(_spelled, math[0]), text)
    return text


def has_doubtful(text: str) -> bool:
    """Whether restored text may still have lost a command."""
    return bool(_DOUBTFUL.search(text))


def has_likely(text: str) -> bool:
    r"""Whether restored text has a line break that neither it nor `\nu` can safely stand for."""
    return bool(_LIKELY.search(text))


def _spelled(control: re.Match[str]) -> str:
    return json.dumps(control[0])[1:-1]
