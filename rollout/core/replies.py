"""Tells from its text alone whether a reply is an attempt, and whether it reached its end."""

import re

from rollout.core.boxes import last_box

_LONGEST_NON_REPLY = 600
_REFUSAL = re.compile(
    r"""
    ( (I['\u2019]m | I[ ]am) [ ] (\w+[ ])? (sorry|afraid) | sorry | I[ ]apologi[sz]e | unfortunately
    | as[ ]an[ ]AI [\w ]* )? [,.!]? \s* (but[ ])?          # I'm sorry, but
    I ( [ ]can['\u2019]t | [ ]can[ ]?not | [ ]won['\u2019]t | [ ]will[ ]not
      | (['\u2019]m | [ ]am) [ ] (unable|not[ ]able) [ ]to )  # I can't
    [ ] (help|assist|comply|continue|provide|answer|respond|fulfill?|engage|discuss|do[ ]that) \b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ERROR = re.compile(
    r"""
      [$\[<] (ERROR|error) [$\]>:]                         # $ERROR$
    | ([\w.]*(Error|Exception) | ERROR | API[ ]error) ([ ]code)? (: | $)  # RateLimitError: 429
    | (?i: (HTTP [ ]?)? ([45]\d\d :? [ ])?                   # 502 Bad Gateway
        ( internal[ ]server[ ]error | bad[ ]gateway | service[ ]unavailable | gateway[ ]time-?out
        | too[ ]many[ ]requests | rate[ ]limit[ ](reached|exceeded)
        | (request|connection|read)[ ]timed[ ]out | connection[ ](error|reset|refused) ) \b )
    | HTTP [ ] (Error[ ])? [45]\d\d \b | \{ \s* ["']error["'] \s* :  # {"error": ...}
    | (null | NULL | None | nan | NaN) $                   # A missing value, written as text
    """,
    re.VERBOSE,
)
_CONCLUSION = re.compile(
    r"""
    (   \\(boxed|fbox) \b ( (?![.!?]\s) . )* \}  [\s$*.!)\]\\]*  # So it is $\boxed{18}$.
      | (\\(boxed|fbox) | \b answer (\*\*)? (:|[ ]is)) ( (?![.!?]\s) . | \n\\\] )* [.!] [$*]*
                                                           # The answer is 18 pens.
      | (^|\n) [ *]* (\#\#\#\# | (final[ ])? answer [*]* : | A:) ( (?![.!?]\s) [^\n] )* [\w)$*%}]
                                                           # Answer: 18
      | </answer>
    )
    (\s* \\end\{[\w*]+\} [\s$\]\\]*)?
    (\s* I[ ]hope[ ]it[ ]is[ ]correct\.)?                  # As Minerva's prompt teaches.
    \Z
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST_CONCLUSION = 600


def is_no_reply(text: str) -> bool:
    """Whether `text` is blank, or only a refusal, or an error message in place of an output."""
    text = text.strip()
    if len(text) > _LONGEST_NON_REPLY:
        return False
    is_excuse = bool(_REFUSAL.match(text) or _ERROR.match(text))
    return not text or (is_excuse and not last_box(text))


def concludes(response: str) -> bool:
    """Whether the last sentence is whole and gives a final answer, as a cut-off text's is not."""
    return bool(_CONCLUSION.search(response.rstrip()[-_LONGEST_CONCLUSION:]))


def ends_a_sentence(response: str) -> bool:
    return response.rstrip().rstrip("*$").endswith((".", "!"))
