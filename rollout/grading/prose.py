"""Reads an answer out of a sentence, without the gold and without the problem."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from rollout.grading.notation import PLAIN, is_foreign, to_ascii, unwrap
from rollout.grading.numerals import MAGNITUDES, WORDS, read_spelled
from rollout.grading.sentences import (
    DOUBT,
    INFERENCE,
    LOOK_BACK,
    concludes,
    last_sentences,
    unclosed,
)
from rollout.grading.units import POWERS, SCALES, measure_of

DELIMITED = (
    r"\\\((?P<inline>(?:(?!\\\().)+?)\\\)|\\\[(?P<display>(?:(?!\\\[).)+?)\\\]"
    r"|\$\$(?P<double>[^$]+)\$\$"
    r"|(?<![\\\d])\$(?P<single>(?![\d,.]+ [a-z]{2,})(?:\\.|[^$\\])++)\$(?! ?\.?\d)"
)
DIGITS = r"(?:\d(?:\d|[.,:](?=\d)|\{,\}|(?:,\\!|\\,| )(?=\d{3}(?![\d/])))*+|\.\d+)"
ATOM = (
    rf"(?:(?:\\?\$|[€£¥₹]) ?-?)?{DIGITS}(?:[eE][-+]?\d+| \d+/\d+|[a-z](?![a-zA-Z]))?(?: ?\\?%)?"
    r"|(?:sqrt|cbrt|pi\b)|\\(?!times|cdot|div|approx|text)[a-zA-Z]+|\\\{[^{}]*\\\}"
    r"|\{(?:[^{}]|\{[^{}]*\})*+\}|[(\[](?=[^()\[\]]*\d)(?:[^()\[\]a-zA-Z]|\\[a-z]+|[a-z]\b)++[)\]]"
)
OPERATOR = r" ?(?:[-+/^_=<>]|\*(?!\*)|\\(?:times|cdot|div|approx|[lg]e\b|pm)|x(?= \W?\d)) *"
TERM = rf"(?:(?:{ATOM})(?:(?: (?=\\(?!times|cdot|div|approx)))?(?:{ATOM}))*+|[a-zA-Z](?![a-zA-Z']))"
PIECE = re.compile(
    rf"{DELIMITED}|(?<![\w.])(?![a-zA-Z](?!{OPERATOR}|qrt|i\b))"
    rf"(?P<plain>(?:-|\\pm ?)?{TERM}(?:{OPERATOR}-?{TERM})*+)"
)
SPELLED = re.compile(rf"(?i)\b(?:{'|'.join(WORDS)})(?:[ -](?:{'|'.join(WORDS | MAGNITUDES)}))*\b")
WORD = re.compile("[a-z]+")
UNIT = re.compile(
    r"\*{0,2} ?(?:(?P<time>[apAP]\.?[mM]\b)"
    r"|(?P<words>[a-zA-Z]+(?:\^\{?\d\}?|/[a-z]+)?(?: [a-zA-Z]+){0,3}))"
)
ENGLISH = re.compile(r"(?<![\\a-zA-Z{])(?!sqrt|sin|cos|tan|log|pi)[a-zA-Z]{2,}(?![^{]*\})")
QUALIFIER = re.compile(r"\W*(?:\w+ly |about |either |that )?\W*")
JOINED = re.compile(r"(?:,|,? and|(?: [a-z]+)?,? \(?or(?: maybe| perhaps| possibly)?) ")
DENIAL = re.compile(
    r"(?i)(?:\b(?:can)?not|n't|\bnever|\bn(?:or|either)|\\neq?|rather than|instead of"
    r"|anything but|rule[sd]? out"
    r"|(?:^|\bis |\bbe )(?:no )?(?:greater|less|more|fewer|larger|smaller) than)"
    r"(?: be| equal| to)* \W*$"
)
REJECTED = re.compile(
    r"(?i)\W*(?:is (?:not|wrong|incorrect|too|impossible)|isn't|does(?: not|n't)|fails)\b"
)

# What surrounds a number says how likely it is to be the answer.
COPULA = r"is|are|was|were|be|equals?|total of|gets?|gives?(?: us)?"
PREPOSITION = r"after|in|over|for|on|during|within|per|from|than|by|with|at|if|among|(?<!total )of"
BEFORE = [
    (re.compile(rf"(?i)(?:{pattern})[ *]*$"), weight)
    for pattern, weight in [
        (r"=|\\approx", 5),
        (rf"\b(?:{COPULA})(?: \w+ly| about| at least| at most)?:?", 3),
        (rf"\b(?:{PREPOSITION})", -2),
        (r"\b(?:the|all|each|every|these|those|his|her|their|its|first|last|next|other)", -3),
        (r"\b(?:step|day|week|year|case|figure|grade|chapter|level)|#", -3),
    ]
]
AFTER = [(re.compile(r"-[a-z]|st\b|nd\b|rd\b|th\b"), -4), (re.compile(r"\W*$"), 0.5)]
ASIDE = re.compile(
    r"(?i)\b(?:since|because|if|when|after|before|given|assuming|where|which|as|while|to)\b"
    r"(?:[^,]|,\d)*$|\([^)]*$"
)
RESULT = re.compile(
    r"(?:=|\\approx|≈)[\s*$\\(]*(-?\d[\d,]*(?:\.\d+)?)(?![\d.,]*\s*[-+*/x\u00d7]\s*\W?\d)"
)
LEADS_UP = re.compile(r"(?:\b(?:is|are|be|by)|:) \W*$")
NAMED = re.compile(r"\b(?:is|was|be):?(?: on)?(?: an?)? ([A-Z][a-z]+)\.$")
REMARK = re.compile(
    r"""(?ix) \W*(?:note|notice|indeed|check|verif|to\ (?:check|verify)|for\ (?:example|instance)
    | equality | (?:we|you|one)\ can\ (?:check|verify) | the\ same
    | (?:this|that|it|these|such)\b
      (?!\ (?:means|gives|leaves|makes|yields|\w+s\ to|equals|is\ \W*\d)))"""
)
"""How a sentence opens that may only comment on the one before: "This holds for all n > 2"."""
DISSENT = re.compile(r"(?i)\b(?:not|wrong|incorrect|mistake|but|however)\b|n't")
BOUND = re.compile(r"[<>]|\\[lgn]e|\\in\b")
CONDITION = re.compile(r"(?i)\b(?:for|when(?:ever)?|if|since|because|provided|as long as|all)\b")
PLACE = re.compile(r"\b(?:at|when|for|if)\ \W*[a-z]\ ?=[^=]*$")
"""The end of "the maximum is 14, at x = 3". Either number may be the one that was asked for."""
STATES = re.compile(rf"\b(?:{COPULA}|of) \W*(?:\d|frac|sqrt)")
IN_PASSING = re.compile(r"\(.*[a-z]{3}.*\)\W*$|(?:That|This) is \W*\d\S* (?:\w+ )?\w+ than\b")
ARITHMETIC = re.compile(
    r"""(?x) \b(?:twice|double|(?:half|third|quarter|root|square|cube|reciprocal)\ of)\ \W*\d
    | \d\W*\ (?:squared|cubed|factorial|and\ (?:a|one)\ (?:half|third|quarter)
              | (?:(?:more|less)\ than|plus|minus|times|over|divided\ by)\ \W*\d)"""
)
"""Words that make another value of the number beside them."""
FOREIGN_WORD = re.compile(r"[^\W\d_a-zA-Z]+")
UNSURE = re.compile(r"[不没无非错误或能百千万亿分?]")
"""Chinese that denies, doubts or scales the number beside it."""
NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")


class Mention(NamedTuple):
    text: str
    start: int
    end: int
    computed: bool = False
    """Whether it is the result of an equation in the sentence."""


def stated_answer(sentence: str) -> str | None:
    """The answer in the sentence that follows a marker."""
    if PLAIN.fullmatch(sentence):
        return sentence
    text = unwrap(_clean(sentence.partition("</")[0]))
    if text.count("**") == 1:
        text = unwrap(text.replace("**", ""))
    if not re.search(r"\w", text) or text.endswith((*"?:=+*/,", "..")) or "<" in text[:1]:
        return None
    if is_foreign(text):
        return readings[0] if len(readings := _in_foreign(text)) == 1 else text
    if not ENGLISH.search(text):
        exclaimed = sentence.endswith("!") and PLAIN.fullmatch(text[:-1].strip("*"))
        return exclaimed[0] if exclaimed else None if unclosed(text) else text
    if ARITHMETIC.search(text) and not re.search(r"[=,(:]|\b(?:is|because|since|as)\b", text):
        return text
    mentions = _mentions(text)
    if mentions and QUALIFIER.fullmatch(text, 0, mentions[0].start):
        is_operand = re.match(r"[^,]*=", text[mentions[0].end :])
        return _choose(text, mentions if is_operand else mentions[:1], "")
    if DOUBT.search(text):
        return None
    if any(re.search(r"[\d\\]", mention.text) for mention in mentions):
        return _choose(text, mentions, "")
    words = unwrap(re.split(r"[,;] (?:as|which|so|since|because)\b| (?:because|since) ", text)[0])
    if bold := re.search(r"\*\*([^*]+)\*\*", words):
        return unwrap(bold[1])
    is_short = len(words.split()) <= 4
    return words if is_short and not re.match(r"(?i)as |the same|correct", words) else None


def sole_number(sentence: str) -> str | None:
    """The plain number of a sentence that has no other number or formula."""
    mentions = _mentions(_clean(sentence))
    return mentions[0].text if len(mentions) == 1 and NUMBER.fullmatch(mentions[0].text) else None


def closing_answers(response: str) -> list[str]:
    """The answer that a response concludes with, if it does, and then any that it may mean too."""
    answers: list[str] = []
    is_remark = is_bound = False
    for text, before, answer in _closing_sentences(response):
        if answer is None:
            return answers or _in_foreign(text)
        place = None if answers else PLACE.search(text)
        if (
            place
            and STATES.search(text, 0, place.start())
            and (value := _concluding(text[: place.start()], before))
        ):
            return list(dict.fromkeys([value, answer]))
        # A sentence may only comment on the one before it, which then holds the answer.
        infers = bool(INFERENCE.match(text))
        if answers and not REMARK.match(text):
            holds_it = is_bound or [infers, _announces(text), is_remark].count(True) >= 2
            return list(dict.fromkeys([answer, *answers])) if holds_it else answers[:1]
        answers.append(answer)
        is_remark = bool(REMARK.match(text))
        is_bound = bool((BOUND.search(answer) and CONDITION.search(text)) or IN_PASSING.match(text))
        if infers or not (is_remark or is_bound or _is_aside(text)):
            break
    return answers[:1]


def _closing_sentences(response: str) -> Iterator[tuple[str, str, str | None]]:
    """Those with an answer, last first, until one does not conclude or takes an answer back.

    Each comes with the text before it, and its answer: None if its words cannot be read.
    """
    passed: list[tuple[str, str]] = []
    for sentence, before in islice(last_sentences(response), LOOK_BACK):
        text = _clean(sentence)
        is_unread = is_foreign(text) and not ENGLISH.search(text)
        answer = None if is_unread else _concluding(text, before)
        if answer is None and not is_unread:
            passed.append((sentence, before))  # It is slow to check, and matters only later.
            continue
        if answer == "" or not concludes(sentence, before):
            return
        if any(not concludes(*one) or DISSENT.search(_clean(one[0])) for one in passed):
            return
        passed.clear()
        yield text, before, answer


def _is_aside(text: str) -> bool:
    """Whether a sentence has a number in passing: it neither announces one nor works one out."""
    calculates = RESULT.search(text) and not re.search(r"\b[a-z] ?=", text)
    return bool(ENGLISH.search(text)) and not calculates and not _announces(text)


def _concluding(text: str, before: str) -> str | None:
    """A sentence's answer. Empty if it denies every number that it has, and None if it has none."""
    if named := NAMED.search(text):
        return named[1]
    if mentions := [one for one in _mentions(text) if _is_candidate(text, one)]:
        return _choose(text, mentions, before) or ""
    return _in_words(text, alone=not before)


def _announces(text: str) -> bool:
    """Whether a sentence sets a value off as its point: in bold, or as in "the sum is 25"."""
    return any(
        _is_predicate(text, one) or text.count("**", 0, one.start) % 2 for one in _mentions(text)
    )


def _in_foreign(text: str) -> list[str]:
    """Every number of a sentence whose words we cannot read, last first; else the sentence."""
    spaced = " ".join(FOREIGN_WORD.sub(" ; ", text).split())
    numbers = [one.text for one in reversed(_mentions(spaced)) if one.text]
    if letter := re.fullmatch(r"[\W\s]*([A-J])[\W\s]*", spaced):
        numbers = [letter[1]]
    unsure = [text] if UNSURE.search(text) or not numbers else []
    return list(dict.fromkeys(numbers + unsure))


def _clean(sentence: str) -> str:
    """Drop GSM8K's calculator notes, and spell Unicode in LaTeX."""
    text = " ".join(to_ascii(re.sub(r"<<[^<>]*>>", "", sentence)).split())
    return re.sub(r"\bnegative (?=\d)", "-", text)


def _in_words(text: str, alone: bool) -> str | None:
    if bold := re.search(r"\*\*([^*:]+)\*\*\W*$", text):
        return unwrap(bold[1])
    if alone and len(text.split()) == 1:
        return unwrap(text)
    if not (alone or INFERENCE.match(text)):
        return None
    if parity := re.search(r"\bis (even|odd)\W*$", text):
        return parity[1]
    if WORDS.keys().isdisjoint(WORD.findall(text.lower())):  # Far quicker than `SPELLED`.
        return None
    spelled = [Mention(match[0], *match.span()) for match in SPELLED.finditer(text)]
    spelled = [one for one in spelled if _context_score(text, one) >= (one.text.lower() == "one")]
    if spelled and (value := read_spelled(_choose(text, spelled, "") or "")) is not None:
        return str(value)
    return None


def _is_candidate(text: str, mention: Mention) -> bool:
    """A formula of letters alone is usually a name, unless the sentence leads up to it."""
    return bool(re.search(r"[\d\\]", mention.text)) or _is_predicate(text, mention)


def _is_predicate(text: str, mention: Mention) -> bool:
    lead = text[max(0, mention.start - 12) : mention.start]
    return bool(LEADS_UP.search(lead)) and not re.search(r"\w", text[mention.end :])


def _mentions(text: str) -> list[Mention]:
    """The numbers and formulas in a sentence. A list, or a choice between several, is one."""
    mentions: list[Mention] = []
    for piece in PIECE.finditer(text):
        formula, computed = _result(piece[piece.lastgroup or 0].strip(" .,"))
        unit, end = _unit(text, piece.end(), formula)
        mention = Mention(formula + unit, piece.start(), end, computed)
        if mentions and _continues(text, mentions[-1], mention):
            earlier = mentions.pop()
            mention = earlier._replace(text=f"{earlier.text}, {mention.text}", end=mention.end)
        mentions.append(mention)
    return mentions


def _continues(text: str, earlier: Mention, later: Mention) -> bool:
    gap = text[earlier.end : later.start].replace("**", "")
    if gap == " " and earlier.text[-1:].isalpha() and later.text[-1:].isalpha():
        return earlier.text[0].isdigit()  # 2 hours 30 minutes
    if not JOINED.fullmatch(gap) or not re.search(r"[\d\\]", earlier.text):
        return False
    if "or" in gap:
        # "2 hours, or 120 minutes" and "1/3 or 0.33" restate; "5 or 6" does not.
        shapes = {re.sub(r"-?\d+", "1", one.text.split(", ")[-1]) for one in (earlier, later)}
        return len(shapes) == 1 or "either" in text or not gap.endswith("or ")
    return "and" in gap or bool(re.match(r",|\W*$| and\b| or\b", text[later.end :]))


def _result(formula: str) -> tuple[str, bool]:
    """The end of a calculation. An equation between variables stays whole."""
    formula = re.sub(r"\\(?:begin|end)\{(?:align|equation)\w*\*?\}|&(?==)", "", formula).strip(" .")
    if re.search(r"\\(?:sqrt|pi|frac)[^=]*\\approx", formula):
        formula = formula.rpartition(r"\approx")[0]
    *sides, last = re.split(r"(?<![<>])=|\\approx", formula)
    if (
        not sides
        or re.search(r"\d[a-z] ?[-+]|[-+] ?\d+[a-z]\b", sides[-1])
        or re.search(r"=[^=]*(?:, |\bor\b).*=", formula)
    ):
        return formula.strip(), False
    if re.search(r"(?<![a-zA-Z\\])[a-z](?![a-zA-Z])(?![^{]*\})", last) and len(sides) == 1:
        return formula.strip(), False
    return last.strip(), True


def _unit(text: str, end: int, formula: str) -> tuple[str, int]:
    """The words that belong to the number before `end`, such as "km per hour", and their end."""
    match = UNIT.match(text, end)
    if not match or not formula[-1:].isdigit():
        return "", end
    if match["time"]:
        return f" {match['time']}", match.end()
    words, taken = match["words"].split(), 0
    for place, word in enumerate(words):
        stem = re.split(r"[/^]", word)[0]
        if word in SCALES or (measure_of(stem) and word not in ("in", "second", "A", "as")):
            taken = place + 1
        elif word != "per" and word not in POWERS:
            break
    unit = " ".join(words[:taken])
    written = rf"\text{{ {unit}}}" if re.match(r"[a-zA-Z]\b", unit) else f" {unit}"
    return (written, match.start("words") + len(unit)) if unit else ("", end)


def _choose(text: str, mentions: list[Mention], before: str) -> str | None:
    denied = [one for one in mentions if _is_denied(text, one)]
    mentions = [one for one in mentions if one not in denied]
    if len(mentions) > 1 or denied:
        results = [_key(number) for number in RESULT.findall(before[-400:])]
        seen = {_key(number) for number in NUMBER.findall(before)}
        scores = [
            _score(text, one, results, seen) + place / 100 for place, one in enumerate(mentions)
        ]
        if not scores or (denied and max(scores) < 0):
            return None
        mentions = [mentions[scores.index(max(scores))]]
    return mentions[0].text or None


def _is_denied(text: str, mention: Mention) -> bool:
    return bool(
        DENIAL.search(text[max(0, mention.start - 30) : mention.start])
        or REJECTED.match(text, mention.end)
        or re.search(r"\\neq?\b", mention.text)
    )


def _key(text: str) -> str:
    number = NUMBER.search(text)
    digits = number[0].replace(",", "") if number else text
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _score(text: str, mention: Mention, results: list[str], seen: set[str]) -> float:
    """A closing sentence usually restates the last result, among numbers that were given."""
    score = _context_score(text, mention) + 8 * mention.computed
    score += 8 * (text.count("**", 0, mention.start) % 2)
    if _is_predicate(text, mention):
        score += 6
    elif not re.search(r"\d|\\pi", re.sub(r"_\{?\d+", "", mention.text)):
        score -= 6
    leads_on = r"[a-z ]*[-+*/][^,;]*=" if mention.computed else r"[^,;]*="
    if re.match(leads_on, text[mention.end :]):
        return score - 8
    key = _key(mention.text)
    if results and key == results[-1]:
        return score + 5
    return score + (1.5 if key in results else 0) + (2 if key not in seen else 0)


def _context_score(text: str, mention: Mention) -> float:
    lead = text[max(0, mention.start - 30) : mention.start]
    score = sum(weight for pattern, weight in BEFORE if pattern.search(lead))
    aside = ASIDE.search(text[max(0, mention.start - 80) : mention.start]) and score <= 0
    return score - bool(aside) + sum(w for pattern, w in AFTER if pattern.match(text, mention.end))
