"""Splits text into sentences, and tells one that concludes from one that was broken off."""

import re
from collections.abc import Iterator

TAIL = 1200
"""How many characters at the end of a response may hold its conclusion."""

LOOK_BACK = 3
"""How many sentences may pass without an answer, such as a friendly sign-off."""

DISPLAY = re.compile(r"\\\[(?:(?!\\\[).)*?\\\]|\$\$.*?\$\$", re.DOTALL)
STOP = re.compile(
    r"(?:[.?\u3002](?<!\bMr\.)(?<!\bMrs\.)(?<!\b[MR]s\.)(?<!\bDr\.)(?<!\bSt\.)(?<!\.\.)|!(?<![\d)]!))"
    r"(?:\*\*|[\"')]| ?\\[\])]|\$\$?)*+ +(?=[^a-z=+/\\ ]|\\[(\[])|\\\] +(?=[A-Z]|\\\[)"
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
    r"|remains to)\b"
    r"|^\W*(?:(?:now|next|then),? )?(?:suppose|assume|consider|try|check|test|let(?! me know))\b"
)
CONDITIONAL = r"\d\W* if\b[^.]{0,80}\botherwise\b"
DOUBT = re.compile(
    r"(?i)\b(?:i (?:cannot|can't|can not|could not|couldn't|do(?:n't| not) (?:know|think))"
    r"|i give up|not (?:sure|certain)|unsure|unable to|no idea"
    r"|(?:cannot|can't) (?:be determined|tell|decide)"
    r"|not enough information|maybe|perhaps|possibly|(?:might|may|could also) be|guess"
    r"|answer is at (?:least|most)|might (?:think|say)|wrong to (?:say|conclude))\b|\?\W*$"
    rf"|\d\W+no,? wait|{CONDITIONAL}"
)
GAVE_UP = re.compile(r"(?i)\bI (?:can ?not|can't|could(?: not|n't)|\w+ unable to) (?:solve|finish)")
EARLY = re.compile(
    r"(?i)^\W*(?:first|second|next|now|step|case|(?:to )?(?:start|begin))"
    r"|\bfirst (?:two|three|part|case)|\bto (?:examine|check|test|try) is|and now \d+$"
    r"|^\W*(?:substitut|plugg|sett|check|test|try)ing\b(?!.*\b(?:gives|gets?|yields|have|is)\b)"
    r"|\b(?:multiply|divide|add|subtract)\b(?!.*(?:=|\b(?:gives|gets?|is)\b))"
)
NARRATION = re.compile(r"(?i)\b(?:first|second|next|then|step|case|if|when|while|we|i)\b")
SOLVED = re.compile(r"= ?(?:<<[^<>]*>>)?\W{0,3}\d[\d.,/]*%?(?:[ /][a-zA-Z'-]+)*$")
UNWORKED = re.compile(r"\d(?: ?[+*\u00d7\u00f7] ?| [-x/] )\$?[\d.,]+$")
DANGLING = re.compile(
    r"(?i)(?:[-+*/=,:;#(\[{\\^<>\u00d7\u00f7…]|\.\.|\b(?:the|an?|and|or|but|of|to|by|for|from|with|in"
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
    for stop in STOP.finditer(line):
        if not _is_initial(line, stop.start()):
            return line[: stop.end()].strip(), line[stop.end() - 1 :] + newline + rest
    if line.rstrip().endswith(":") and rest.strip():
        more, after = first_sentence(rest.replace(":\n", " \n"))
        return f"{line.strip()} {more}", after
    return line.strip(), newline + rest or (" " if line.endswith(". ") else "")


def _is_initial(line: str, stop: int) -> bool:
    """Whether the full stop is inside a name, as in "J. K. Rowling" or "John F. Kennedy"."""
    before = line[max(0, stop - 20) : stop]
    return bool(
        re.search(r"\b[A-Z](?:\.|[a-z]+)(?<!Option)(?<!Choice) [A-Z]$", before)
        or (re.search(r"\b[A-Z]$", before) and re.match(r"\. [A-Z]\. ", line[stop : stop + 5]))
    )


def _closes_bold(text: str) -> bool:
    return text.startswith("**") and text[2:3].isspace()


def last_line(text: str) -> list[str]:
    """The last line alone, or nothing if the text is blank."""
    return text.rstrip().split("\n")[-1:] if text.strip() else []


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
        if re.search(r"\w|^####$", sentence):
            yield sentence, tail


def unclosed(text: str) -> bool:
    """Whether a bracket, or one of GSM8K's calculator notes, is left open."""
    return sum(map(text.count, ("(", "[", "{", "<<"))) > sum(map(text.count, (")", "]", "}", ">>")))


def concludes(sentence: str, before: str) -> bool:
    """Whether a response could end on this sentence, having settled on an answer."""
    if PLAN.search(sentence) or DOUBT.search(sentence) or unclosed(sentence):
        return False
    if GAVE_UP.search(before[-200:]) and not INFERENCE.match(sentence):
        return False
    end = CLOSERS.sub("", sentence[-60:])
    if end.endswith((".", "!", "\u3002")) and not end.endswith(".."):
        return True
    if sentence.endswith("\\]"):
        return True
    if DANGLING.search(end) or UNWORKED.search(end):
        return False
    if sentence.endswith(("$$", "**")) or not re.search(r"[a-z]{2}", sentence):
        return True
    # With no full stop, it takes a sign that the writer was done.
    if EARLY.search(sentence):
        return False
    if SOLVED.search(end):
        return True
    if INFERENCE.match(sentence):
        return not re.search(r"(?i)\b(?:first|next|then|if)\b", sentence)
    if NARRATION.search(sentence):
        return False
    return not before.endswith(".") or not end[-1:].isdigit() or "total" in sentence.lower()
