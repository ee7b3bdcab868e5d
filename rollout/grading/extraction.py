"""Finds an output's final answer: in a box, else after a marker, else in the closing sentence."""

import re
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from rollout.grading.boxes import Box, boxes
from rollout.grading.contract import Found, Output
from rollout.grading.prose import closing_answer, stated_answer
from rollout.grading.sentences import first_sentence
from rollout.grading.values import MAX_ANSWER
from rollout.reasoning import split_reasoning

MAX_BOXES = 32
MAX_MARKERS = 4

CUE = re.compile(r"nswer|NSWER|####|A:")
ANSWER = re.compile(
    r"(?i)answer\b(?:>|[*_]* ?(?:(?:to|for) (?:th|your)[\w' ]{1,30}? |, [^,\n]{1,60}, )?"
    r"(?:(?:is|would be|should be|must be|will be)\b[*_]* ?:?|[:=\uff1a])|[*_]* *(?=\n))"
)
HEADING = re.compile(r"(?i)(?:^|\n)[#*_ ]*(?:final )?a$")
SUPPOSED = re.compile(
    r"(?i)\b(?:if|whether|suppose|assum\w+|maybe|perhaps|possibly|unless|guess|doubt|think not"
    r"|(?:not|n't) (?:think|sure|believe))(?: that)? (?:the |my |our )(?:\w+ )?a$"
    r"|\b(?:wrong|incorrect|previous|earlier|first|your) a$"
)
DENIED = re.compile(
    r"(?i)(?:\bnot|n't|\bnever|\\neq?|≠)(?: be| equal(?: to)?)?[\s$*]*(?:\\[(\[])?\s*$"
)
RETRACTION = re.compile(
    r"(?i)\b(?:wait\s*[,.!:-]|oops|mistake|my error|an error|correction|on second thought"
    r"|(?:that|this)(?: is|'s| was) (?:wrong|incorrect|not right)|actually,|i mis[a-z]+)|\bNo[:,]"
)
MARKUP = re.compile(r"\\text\s*\{|\\q?quad|\\[()\[\],;! ]|[$*{}]")
LISTING = re.compile(r"\s*(?:[,;]|,?\s*(?:and|or))\s*(?:\w+\s*=\s*)?")
HEDGING = re.compile(
    r"(?i)[^.\n]{0,30}[.\s]*\b(?:or(?! rather)|maybe|perhaps|possibly|might|may|could)\b[^.\n]{0,40}"
)
ALTERNATIVE = re.compile(r",?\s*\(?or (?:maybe |perhaps |possibly )?(-?\d+)\s*(?:[;,.)](?!\d)|$)")


class Style(NamedTuple):
    """How one kind of task words its answers."""

    stated: Callable[[str], str | None]
    """Reads the sentence that follows a marker."""
    closing: Callable[[str], str | None]
    """Reads the end of a response that has no box and no marker."""


MATH = Style(stated_answer, closing_answer)


def last_box(text: str) -> str | None:
    r"""The content of the last complete `\boxed` or `\fbox` that is not empty."""
    return next((box.content for box in boxes(text) if box.content), None)


def extract(output: Output, style: Style = MATH) -> Found | None:
    """The final answer of the response. The reasoning before it is never read."""
    text = split_reasoning(output.text).response
    found = list(islice(boxes(text), MAX_BOXES)) if "box" in text else []
    for place, box in enumerate(found):
        if box.content is None or DENIED.search(text[max(0, box.start - 30) : box.start]):
            continue
        if retraction := RETRACTION.search(text, box.end, box.end + MAX_ANSWER):
            if revised := _marked(text[retraction.start() :], output.finished, style):
                return revised
        answer = _boxed(text, box, found[place + 1 :])
        return Found(answer, "box") if len(answer) <= MAX_ANSWER else None
    if found and found[0].content is None:
        return None
    if marked := _marked(text, output.finished, style):
        return marked
    closing = style.closing(text) if output.finished else None
    return Found(closing, "sentence") if closing and len(closing) <= MAX_ANSWER else None


def _boxed(text: str, last: Box, earlier: list[Box]) -> str:
    """Boxes that are listed together, or offered as alternatives, make one answer."""
    contents, start = [last.content], last.start
    for box in earlier:
        if box.content is None or start - box.end > 100:
            break
        gap = MARKUP.sub(" ", text[box.end : start])
        if RETRACTION.search(gap) or not (LISTING.fullmatch(gap) or HEDGING.fullmatch(gap.strip())):
            break
        contents.insert(0, box.content)
        start = box.start
    after = text[last.end : last.end + 60]
    if "or " in after and (alternative := ALTERNATIVE.match(MARKUP.sub("", after))):
        contents.append(alternative[1])
    return ", ".join(filter(None, dict.fromkeys(contents)))


def _marked(text: str, finished: bool, style: Style) -> Found | None:
    starts = (_after_marker(text, cue) for cue in reversed(deque(CUE.finditer(text), 64)))
    for start in islice(filter(None, starts), MAX_MARKERS):
        rest = text[start : start + MAX_ANSWER]
        sentence, after = first_sentence(rest)
        if not after and (not finished or start + MAX_ANSWER < len(text)):
            continue  # The 12 that we see may be the start of 125.
        if re.match(r"(?i)[\s*]*(?:not|never|n't)\b(?! possible| defined)", sentence):
            return None
        if after and RETRACTION.search(after):
            return None
        if answer := style.stated(sentence):
            return Found(answer, "marker")
    return None


def _after_marker(text: str, cue: re.Match[str]) -> int | None:
    """Where the answer starts, if this cue announces one."""
    start, end = cue.span()
    if cue[0] == "A:":
        # Earlier in a solution, "A:" is a label for one of several things.
        opens_line = start == 0 or text[start - 1] == "\n"
        closes = re.match(r"[^\n]*+\s*+(?:Q:|\Z)", text[end : end + MAX_ANSWER])
        return end if opens_line and closes else None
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
