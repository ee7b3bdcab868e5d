"""Finds an output's final answer: in a box, else after a marker, else in the closing sentence."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from rollout.core.boxes import Box, boxes
from rollout.core.grading import Output
from rollout.core.reasoning import split_reasoning
from rollout.grading.contract import Found
from rollout.grading.notation import is_foreign
from rollout.grading.numerals import WORDS
from rollout.grading.prose import closing_answers, stated_answer
from rollout.grading.sentences import CONDITIONAL, first_sentence
from rollout.grading.values import MAX_ANSWER

MAX_BOXES = 32
MAX_CUES = 64
MAX_MARKERS = 4

# Outputs made elsewhere may carry end-of-text tokens, HTML or terminal colours.
STRAY_TAG = re.compile(r"<(?:\|\w{1,20}\||/s|/?(?:strong|em)|/b|(?<=[ \n]<)b|eos|end_of_turn)>")
TERMINAL_CODE = re.compile(r"\x1b\[[\d;]{0,9}m|\0")
# A prompt may ask for thinking in tags of its own, which belong to no model's family.
END_OF_THINKING = re.compile(
    r"(?i)[<\[◁]/(?:think(?:ing)?|thoughts?|reason(?:ing)?|scratch_?pad|analysis)[>\]▷](?=\s*+\S)(?!`)"
)
# A model may echo the prompt's empty box, or fill it with a placeholder.
PLACEHOLDER = r" ?(?:\.\.\.|\\l?dots|\?|(?:your |final )?answer)? ?"
BLANK_BOX = re.compile(rf"(?i)\\boxed ?\{{(?:{PLACEHOLDER}| ?\\text ?\{{{PLACEHOLDER}\}} ?)\}}")
CUES = {cue: re.compile(cue) for cue in ("nswer", "NSWER", "####", "A:")}
"""One pattern for all of them would take several times as long."""
ANSWER = re.compile(
    r"(?i)answer\b(?:>|[*_]* ?(?:(?:to|for) (?:th|your)[\w' ]{1,30}? |, [^,\n]{1,60}, )?"
    r"(?:(?:is|would be|should be|must be|will be)\b[*_]* ?:?|[:=\uff1a])|[*_]* *(?=\n))"
)
LAST_LINE = re.compile(r"[^\n]*+\s*+(?:Q:|\Z)")
LAST_NUMBER = re.compile(r" ?([0-9]{1,30})\s*")
HEADING = re.compile(r"(?i)(?:^|\n)[#*_ ]*(?:final )?a$")
SUPPOSED = re.compile(
    r"(?i)\b(?:if|whether|suppose|assum\w+|maybe|perhaps|possibly|unless|doubt|thought"
    r"|find|get|calculate|compute|determine|obtain|check|verify)"
    r"(?: that)? (?:the|my|our) (?:\w+ )?a$"
    r"|(?:not|n't|might|wrong to) (?:think|sure|believe|say|conclude)(?: that)? the (?:\w+ )?a$"
    r"|\b(?:wrong|incorrect|previous|earlier|first|your) a$"
)
DENIED = re.compile(
    r"(?i)(?:\b(?:can)?not|n't|\bnever|\\neq?|≠|rather than|instead of)(?: be| equal(?: to)?)?"
    r"[\s$*]*+(?:\\[(\[]\s*)?$"
)
WRONG = r"(?:is|'s|was) (?:\w+ly )?(?:wrong|incorrect|not (?:right|correct|the answer)|a mistake)"
REJECTED = re.compile(rf"(?:[ $*]|\\[)\]])*+{WRONG}")
FAULT = (
    rf"(?:that|this)(?: answer)? ?(?:{WRONG}|missed|overcount)|(?:i )?made an? (?:mistake|error)"
    r"|i (?:mis(?!sed no)[a-z]|forgot|overlooked|double.counted)"
)
DISOWNED = re.compile(rf"(?i)\W*+(?:(?:but|wait|no|oops|hmm|actually|however)\W++)*+(?:{FAULT})")
UNDECIDED = re.compile(r"(?i)(?:not|n't|unable to) (?:tell|decide|say|sure|know) (?:which|between)")
SECOND_GUESS = re.compile(
    r"(?i)(?:\.\s+or(?: maybe| perhaps)?|[.,]\s+(?:but )?it (?:could|might|may)(?: also)? be)"
    rf" \W*\d+\W*$|\d\W+no,? wait|{CONDITIONAL}"
)
RETRACTION = re.compile(
    r"\b(?:No[:,]|(?i:wait ?[,.!:-]|oops|my (?:mistake|error)|correction|actually,"
    rf"|actually it|hmm+, no\b|no,? wait|sorry,? i meant?|on second thought|{FAULT}))"
)
OPENS_WORK = re.compile(r"\W*+(?:\d\. )?(?:[A-Za-z]{2}\w*+ |[^\n=]*+=[^=]*\n[^=]*+=)")
NEGATED = re.compile(r"(?i)[\s*]*(?:not|never|at least|at most)\b(?! possible| defined)")
MARKUP = re.compile(r"\\text\s*\{|\\q?quad|\\[()\[\],;! ]|[$*{}]")
LISTING = re.compile(r" *|\s*(?:[,;/]|,?\s*(?:and|or))\s*(?:\w+\s*=\s*)?")
HEDGING = re.compile(
    r"(?i)[^.\n]{0,30}[.\s]*\b(?:or(?! rather)|maybe|perhaps|possibly|alternatively"
    r"|(?:might|may|could)(?: also| instead)? be)\b(?![^.\n]*(?:wrong|correct))[^.\n]{0,40}"
)
OR_BEFORE = re.compile(r"\b(?:is|be|either) +(-?\d+) *,? or *$")
OR_AFTER = re.compile(r" *,? *\(?or (?:maybe |perhaps |possibly )?(-?\d+) *(?:[;,.)](?!\d)|$)")
# Markers in other languages, and the ideographic full stop, which needs no space after it.
FOREIGN_MARKER = re.compile(
    r"(?:答案|答え|정답|[\u041e\u043e]твет)\**\ ?(?:应该?|就)?"
    r"(?:[是为為は은]|选|(?=[:\uff1a]))[:\uff1a]?"
    r"|(?:故|应|所以|因此)选(?:择)?[:\uff1a]?"
)
NEW_QUESTION = re.compile(
    r"""(?x) \n[#*\[ ]*(?:
        (?:New\ |Next\ )?
        (?:Q|Question|QUESTION|Problem|Exercise|Example|Task|[Uu]ser|Human|问题|题目)
        (?P<number>\ ?\d+)?\**(?:[:\]\uff1a]|\.?\n|(?<=\d)\.)      # Q:   ### Problem 2
      | (?<=\n\n)(?P<bare>What|How\ m)[^\n]*\?\n                   # What is 10 - 1?
    )"""
)
REPLY = re.compile(r"\?|\n\W*(?:A|Answer|Solution|Assistant)\b")
DESCRIPTION = re.compile(
    rf"""(?x) \**(?!(?:{"|".join(WORDS)}|option|choice|letter|sqrt|pi|minus|yes|no|none|true|false
                    |undefined|impossible|infinit[ey])\b | [a-z]+\()
    (?:a\ )?[a-z]{{2}}"""
)
"""After "the answer is", a word that describes an answer and is none itself: "an integer"."""
GIVES_A_VALUE = re.compile(
    r"""(?x) (?:(?!\b(?:than|between|with(?:in)?|because|since|as|close|near|rounded|accurate
                  |correct|divisible|multiple|not|for|when|of|and)\b)[^.,\n]){0,60}?(?:[\d\\]|\b[A-Z]\b)"""
)
"""Such words may still lead up to an answer, as "in fact 14" does, and "less than 20" does not."""
APPRAISAL = re.compile(
    r"(?:\w+ly |indeed )?(?:correct|reasonable|unique|exact|consistent"
    r"|plausible|sensible|confirmed|wrong|incorrect|\w+ified)"
)
CONSEQUENCE = re.compile(
    r"(?i)\b(?:(?:so|therefore|thus|hence)\b[^.=\n]{0,80}\b(?:is|are|has|option)"
    r"|in total|altogether|the total is|so \([A-J])\b(?:[^.\n]|\.\d)*\W*$"
)
DECISIVE = re.compile(
    r"(?i)(?:\b(?:(?:final|correct|right) answer|re(?:count|check|calculat|comput)ing)\b"
    r"[^.\n]{0,40}|####|<answer>)\W*$"
)
"""Before an answer, the words that put it above any answer given earlier."""


class Style(NamedTuple):
    """How one kind of task words its answers."""

    stated: Callable[[str], str | None]
    """Reads the sentence that follows a marker."""
    closing: Callable[[str], Sequence[str]]
    """Reads the end of a response that has no box and no marker: its answer, then any rivals."""


MATH = Style(stated_answer, closing_answers)


def extract(output: Output, style: Style = MATH) -> Found | None:
    """The final answer of the response. The reasoning before it is never read."""
    text = _tidied(split_reasoning(output.text).response)
    question = NEW_QUESTION.search(text)
    if question and (first := _read(text[: question.start() + 1], True, style)):
        # A base model may answer, and then run on to a question of its own.
        is_plain = not (question["number"] or question["bare"] or first.rule == "sentence")
        if is_plain and REPLY.search(text, question.end()):
            return first
        last = _read(text, output.finished, style)
        is_new = first.rule != "sentence" or not question["bare"]
        return with_rival(first, last) if is_new else last
    return _read(text, output.finished, style)


def _tidied(text: str) -> str:
    """A pattern runs only on a text that it might match: these scans are most of grading's time."""
    if "</" in text or "[/" in text or "◁" in text:
        text = END_OF_THINKING.split(text)[-1]
    if "<" in text:
        text = STRAY_TAG.sub("", text)
    if "\x1b" in text or "\0" in text:
        text = TERMINAL_CODE.sub("", text)
    text = text.replace("&nbsp;", " ").replace("\u00a0", " ").replace("\u202f", " ")
    if is_foreign(text):
        text = FOREIGN_MARKER.sub(" answer: ", text)
    text = text.replace("\u3002", ". ")
    return BLANK_BOX.sub("", text) if "box" in text else text


def with_rival(found: Found, other: Found | None) -> Found:
    if other is None or other.answer in (found.answer, *found.rivals):
        return found
    return found._replace(rivals=(*found.rivals, other.answer))


def _read(text: str, finished: bool, style: Style) -> Found | None:
    found = list(islice(boxes(text), MAX_BOXES)) if "box" in text else []
    for place, box in enumerate(found):
        if box.content is None or DENIED.search(text[max(0, box.start - 30) : box.start]):
            continue
        if REJECTED.match(text, box.end):
            continue
        if not finished and box.end == len(text) and not text.endswith("}"):
            return None
        retraction = RETRACTION.search(text, box.end, box.end + MAX_ANSWER)
        if retraction and (revised := _marked(text[retraction.start() :], finished, style)):
            return revised
        if DISOWNED.match(text, box.end, box.end + 100):
            return _concluded(text[box.end :], finished, style) if place == 0 else None
        answer = _boxed(text, box, found[place + 1 :])
        if len(answer) > MAX_ANSWER:
            return None
        after = text[box.end :]
        stated = None
        if after.strip(" .$\n"):  # Most outputs end with their box.
            stated = _marked(after, finished, style, answered=True)
            if not stated and (consequence := CONSEQUENCE.search(after[-200:])):
                stated = _concluded(consequence[0], finished, style)
        earlier = _announced(text, box, found[place + 1 :])
        return with_rival(with_rival(Found(answer, "box"), stated), earlier)
    if found and found[0].content is None:
        return None
    return _marked(text, finished, style) or _concluded(text, finished, style)


def _announced(text: str, last: Box, earlier: list[Box]) -> Found | None:
    """The box before the last, if it was called the answer and the last may be only an aside."""
    if not earlier or not (box := earlier[0]).content or len(box.content) > MAX_ANSWER:
        return None
    gap = text[box.end : last.start]
    is_announced = "answer" in text[max(0, box.start - 25) : box.start].lower()
    is_apart = bool(re.search(r"[.\n]", gap)) and not HEDGING.fullmatch(gap.strip())
    if is_announced and is_apart and not _replaces(gap):
        return Found(box.content, "box")
    return None


def _replaces(gap: str) -> bool:
    """Whether the text between two answers withdraws the first."""
    return bool(DECISIVE.search(gap[-70:]) or RETRACTION.search(gap))


def _concluded(text: str, finished: bool, style: Style) -> Found | None:
    closing = style.closing(text) if finished else ()
    if not closing or len(closing[0]) > MAX_ANSWER:
        return None
    return Found(closing[0], "sentence", tuple(closing[1:]))


def _boxed(text: str, last: Box, earlier: list[Box]) -> str:
    """Boxes that are listed together, or offered as alternatives, make one answer."""
    contents, start = [last.content], last.start
    undecided = UNDECIDED.search(text, last.end, last.end + 100)
    for box in earlier:
        if box.content is None or start - box.end > 100:
            break
        gap = MARKUP.sub(" ", text[box.end : start])
        hedged = undecided or gap.rstrip().endswith(" or") or HEDGING.fullmatch(gap.strip())
        if RETRACTION.search(gap) or not (hedged or LISTING.fullmatch(gap)):
            break
        contents.insert(0, box.content)
        start = box.start
    before, after = text[max(0, start - 40) : start], text[last.end : last.end + 60]
    if " or " in before and (rival := OR_BEFORE.search(MARKUP.sub("", before))):
        contents.insert(0, rival[1])
    if "or " in after and (rival := OR_AFTER.match(MARKUP.sub("", after))):
        contents.append(rival[1])
    return ", ".join(filter(None, dict.fromkeys(contents)))


def _marked(text: str, finished: bool, style: Style, answered: bool = False) -> Found | None:
    """The last marker that gives an answer. `answered` says that a box came before the text."""
    starts = _marker_ends(text)
    if not starts:
        return None
    is_alone = finished and not answered and len(starts) == 1
    if is_alone and (number := LAST_NUMBER.fullmatch(text, starts[0])):
        return Found(number[1], "marker")  # The usual case, which needs none of the checks below.
    direct = [start for start in starts if not _may_be_remark(text, start)]
    found = _last_stated(text, direct, finished, style)
    if found or answered or direct == starts:
        return found
    return _first_stated(text, (s for s in starts if not APPRAISAL.match(text, s)), finished, style)


def _marker_ends(text: str) -> list[int]:
    """Where the last few markers' answers start, last first."""
    cues: list[re.Match[str]] = []
    for spelling, pattern in CUES.items():
        if spelling in text:
            cues += pattern.finditer(text)
    cues.sort(key=re.Match.start, reverse=True)
    ends = []
    for cue in cues[:MAX_CUES]:
        if end := _after_marker(text, cue):
            ends.append(end)
        if len(ends) == MAX_MARKERS:
            break
    return ends


def _last_stated(text: str, starts: list[int], finished: bool, style: Style) -> Found | None:
    """The last marker's answer. An earlier one that was never withdrawn is its rival."""
    found = _first_stated(text, starts, finished, style)
    for later, start in pairwise(starts) if found else ():
        if _replaces(text[start:later]):
            break
        earlier = _first_stated(text[:later], [start], finished, style)
        if found and earlier:
            found = earlier if APPRAISAL.fullmatch(found.answer) else with_rival(found, earlier)
    return found


def _may_be_remark(text: str, start: int) -> bool:
    """Whether a marker is like "this answer is exact", which speaks of an answer given before."""
    marker = text[max(0, start - 15) : start].lower()
    if not marker.endswith((" is ", " be ")):
        return False
    points_back = marker in ("this answer is ", "that answer is ")
    describes = DESCRIPTION.match(text, start) and not GIVES_A_VALUE.match(text, start)
    return points_back or bool(describes)


def _first_stated(text: str, starts: Iterable[int], finished: bool, style: Style) -> Found | None:
    for start in starts:
        rest = text[start : start + MAX_ANSWER]
        sentence, after = first_sentence(rest)
        if not after and (not finished or start + MAX_ANSWER < len(text)):
            continue  # The 12 that we see may be the start of 125.
        if text[start - 1] != ":" and NEGATED.match(sentence):
            return None
        if (after and RETRACTION.search(after)) or SECOND_GUESS.search(rest):
            return None
        if start < 12 and re.search(r"\d", after) and OPENS_WORK.match(rest):
            return None  # "Answer:" heads the whole solution.
        if answer := style.stated(sentence):
            return Found(answer, "marker")
    return None


def _after_marker(text: str, cue: re.Match[str]) -> int | None:
    """Where the answer starts, if this cue announces one."""
    start, end = cue.span()
    if cue[0] == "A:":
        # Earlier in a solution, "A:" is a label for one of several things.
        opens_line = start == 0 or text[start - 1] == "\n"
        return end if opens_line and LAST_LINE.match(text, end, end + MAX_ANSWER) else None
    if cue[0] == "####":
        # Markdown headings start this way too.
        line, _, rest = text[end : end + MAX_ANSWER].partition("\n")
        heading = re.match(r"[\s*#]*(?:[A-Za-z]{2}|\d+[.):] +\W*[A-Za-z]|$)", line)
        return None if heading and rest.strip() and line.strip() else end
    match = ANSWER.match(text, start - 1) if start else None
    before = text[max(0, start - 40) : start]
    if not match or SUPPOSED.search(before) or before.endswith(("/a", "/A")):
        return None
    announces = match[0].rstrip("*_ ").lower() != "answer" or HEADING.search(before)
    return match.end() if announces else None
