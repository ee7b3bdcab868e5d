"""Splits text into sentences, and tells one that concludes from one that was broken off."""

import re
from collections.abc import Iterator

TAIL = 1200
"""How many characters at the end of a response may hold its conclusion."""

DISPLAY = re.compile(r"\\\[(?:(?!\\\[).)*?\\\]|\$\$.*?\$\$", re.DOTALL)
STOP = re.compile(
    r"(?<!\bMr)(?<!\bMrs)(?<!\bMs)(?<!\bDr)(?<!\bSt)(?<!\bRs)(?<!\.\.)"
    r"(?:[.?\u3002]|(?<![\d)])!)(?:\*\*|[\"')]| ?\\[\])]|\$\$?)*+ +(?=[^a-z=+/\\ ]|\\[(\[])"
)
CLOSERS = re.compile(r"(?:[\s*_\"'`]|\\[\])]|\$)+$")
INFERENCE = re.compile(
    r"(?i)\W*(?:so|therefore|thus|hence|in (?:total|all|conclusion|the end)|altogether|finally"
    r"|overall|(?:this|that) (?:means|leaves|makes)|consequently|as a result)\b(?! far)"
)
PLAN = re.compile(
    r"(?i)\b(?:let(?:'s| us| me)(?! know)|(?:we|i)(?:'ll| will| now| then| can| should| must)* "
    r"(?:try|test|check|consider|examine|look|turn|move|continue|proceed|start|begin)"
    r"|(?:we|i) (?:still |now |first |also )?(?:need|have|want) to(?![^=]*=)|so far|for now"
    r"|next,? (?:we|i|is|comes|up|step|case|candidate|value)|(?:try|trying|testing|checking) \W*\d"
    r"|remains to)\b|^\W*(?:(?:now|next|then),? )?(?:suppose|assume|consider|try|check|test|let)\b"
)
DOUBT = re.compile(
    r"(?i)\b(?:i (?:cannot|can't|can not|could not|couldn't|don't know|do not know|give up)"
    r"|not (?:sure|certain)|unsure|unable to|no idea|(?:cannot|can't) (?:be determined|tell|decide)"
    r"|not enough information|maybe|perhaps|possibly|(?:might|may) be|guess)\b|\?\W*$"
)
UNFINISHED = re.compile(
    r"(?i)\b(?:first|second|next|now,? we|then|step|case|if|when|while|we|i|start\w*|begin\w*)\b"
)
DANGLING = re.compile(
    r"(?i)(?:[-+*/=,:;(\[{\\^<>\u00d7\u00f7…]|\.\.|\b(?:the|an?|and|or|but|of|to|by|for|from|with|in"
    r"|on|at|as|is|are|was|were|be|has|have|had|gets?|gives?|so|then|that|which|if|than|plus|minus"
    r"|times|per|each(?<!\d each)(?<!s each)|every|we|i|he|she|it|they|his|her|their|will|would|can"
    r"|because|since|when|while|after|before|into|equals?|x|not))$"
)


def _flatten(text: str) -> str:
    """Put each display formula on one line. The length stays the same."""
    if "\\[" not in text and "$$" not in text:
        return text
    return DISPLAY.sub(lambda match: match[0].replace("\n", " "), text)


def first_sentence(text: str) -> tuple[str, str]:
    """The first sentence, and all that follows it, which is empty if it might go on."""
    text = _flatten(text.lstrip().removeprefix("**").lstrip() if _closes_bold(text) else text)
    line, newline, rest = text.lstrip().partition("\n")
    if stop := STOP.search(line):
        return line[: stop.end()].strip(), line[stop.end() - 1 :] + newline + rest
    if line.rstrip().endswith(":") and rest.strip():
        more, after = first_sentence(rest.replace(":\n", " \n"))
        return f"{line.strip()} {more}", after
    return line.strip(), newline + rest or (" " if line.endswith(". ") else "")


def _closes_bold(text: str) -> bool:
    return text.startswith("**") and text[2:3].isspace()


def last_sentences(text: str) -> Iterator[tuple[str, str]]:
    """The closing sentences, last first, each with the text before it."""
    tail = _flatten(text[-TAIL:].rstrip())
    while tail:
        start = tail.rfind("\n") + 1
        for stop in STOP.finditer(tail, start):
            start = stop.end()
        if start == 0 and len(text) > TAIL:
            return
        sentence, tail = tail[start:].strip(), tail[:start].rstrip()
        if re.search(r"\w", sentence):
            yield sentence, tail


def concludes(sentence: str, before: str) -> bool:
    """Whether a response could end on this sentence, having settled on an answer."""
    if PLAN.search(sentence) or DOUBT.search(sentence):
        return False
    end = CLOSERS.sub("", sentence[-60:])
    if end.endswith((".", "!", "\u3002")) and not end.endswith(".."):
        return True
    unclosed = sum(map(sentence.count, "([{")) > sum(map(sentence.count, ")]}"))
    if unclosed or DANGLING.search(end) or sentence.count("<<") > sentence.count(">>"):
        return False
    if sentence.endswith(("\\]", "$$", "**")) or not re.search(r"[a-z]{2}", sentence):
        return True
    # With no full stop, it takes a sign that the writer was done.
    if INFERENCE.match(sentence):
        return not re.search(r"(?i)\b(?:first|next|then|if)\b", sentence)
    if UNFINISHED.search(sentence):
        return False
    unpunctuated = not before.endswith(".")
    return unpunctuated or not end[-1:].isdigit() or bool(re.search(r"(?i)=|\btotal\b", sentence))
