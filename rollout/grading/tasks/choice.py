"""The `choice` grader: multiple choice, with options lettered from A to J."""

import re
from itertools import islice

from rollout.errors import RequestError
from rollout.grading.contract import Found, Output, Verdict
from rollout.grading.equivalence import plainly_equal
from rollout.grading.extraction import Style, extract
from rollout.grading.notation import bare, normalise, unwrap
from rollout.grading.reading import read_value
from rollout.grading.sentences import LOOK_BACK, TAIL, concludes, last_sentences
from rollout.grading.tasks.literal import Literal
from rollout.grading.values import MAX_ANSWER
from rollout.problems.problem import Problem

ONE = r"(?:(?i:option|choice|letter) )?[(\[]? ?\b([A-J])\b ?[)\]]?"
LEADING = re.compile(
    rf"(?:(?i:either|both|clearly) )?{ONE}"
    rf"(?:(?:,? (?:or|and)(?: maybe| possibly)? |, ?|/| & ){ONE})*"
    r"(?:(?<=[)\]])|$| ?[.:,;(-]| (?:because|since|as|which|is)\b)"
)
MENTIONED = re.compile(
    r"(?<!\w)\(([A-J])\)|(?i:option|choice|choose|pick|select|go with) \(?([A-J])\b"
    r"|\b(?:is|be|it's|or|and) ([A-J])(?=[.,!)]|$| or\b| and\b)"
    r"|\b([A-J]) (?=is (?:correct|right|the)|or [A-J]\b)"
)
RULED_OUT = re.compile(r"\)? (?:is|are) (?:not|wrong|incorrect|false)")
REJECTING = re.compile(r"(?:not|n't|out|than)(?: be)?(?: option)? \(?$")
OPTION = re.compile(r"(?:^|\s)(?:\(([A-J])\)|([A-J])[.):])\s")


def _plain(text: str) -> str:
    return bare(normalise(text[:MAX_ANSWER])).replace("$", "")


def letters(text: str) -> str | None:
    """The letters that text starts with, as in "(B) Paris" or "A or C"."""
    text = _plain(text)
    match = LEADING.match(text.upper() if len(text.strip("().")) == 1 else text)
    if match := match or re.match(r"\([a-j]\)|[a-j]\)", text):
        chosen = re.findall(r"\b[A-J]\b", match[0]) or [match[0].strip("()").upper()]
        chosen += re.findall(r"\b(?:or|and) \(([A-J])\)", text)
        return ", ".join(sorted(set(chosen)))
    return None


def _mentioned(sentence: str) -> str | None:
    """The letters that a sentence names, apart from those that it rejects."""
    text, chosen = _plain(sentence), set()
    for match in MENTIONED.finditer(text):
        start, end = match.span(match.lastindex or 0)
        if not (REJECTING.search(text[:start][-30:]) or RULED_OUT.match(text, end)):
            chosen.add(text[start])
    return ", ".join(sorted(chosen)) or None


def _closing(response: str) -> str | None:
    # A response may open with its choice. A list of the options chooses nothing.
    listed = [chosen for line in response[-TAIL:].splitlines() if (chosen := _line(line))]
    for sentence, before in islice(last_sentences(response), LOOK_BACK):
        if not concludes(sentence.rstrip(".") + ".", before):
            return None
        if not _line(sentence) and (chosen := _mentioned(sentence)):
            return chosen
    lines = response.strip().splitlines() or [""]
    return _line(lines[-1]) or _line(lines[0]) if len(listed) < 2 else None


def _line(line: str) -> str | None:
    return None if RULED_OUT.search(line) else letters(line)


STYLE = Style(lambda text: letters(text) or _mentioned(text) or unwrap(text), _closing)


class Choice(Literal):
    def extract(self, output: Output) -> Found | None:
        found = extract(output, STYLE)
        return found and found._replace(answer=letters(found.answer) or found.answer)

    async def judge(self, problem: Problem, output: Output, answer: str | None) -> Verdict:
        if problem.gold is None:
            return "no_gold"
        # A bare number might count the options from 0 or from 1, or be one of them.
        gold = letters(problem.gold) or (
            None if re.fullmatch(r"\s*\d\s*", problem.gold) else _option(problem, problem.gold)
        )
        if gold is None:
            raise RequestError(
                f"the gold answer {problem.gold[:80]!r} names no option; give its letter, A to J"
            )
        if answer is None:
            return "unanswered"
        return (
            "correct" if gold in (answer, letters(answer) or _option(problem, answer)) else "wrong"
        )


def _option(problem: Problem, text: str) -> str | None:
    """The letter of the one option in the problem that says `text`."""
    _, *parts = OPTION.split(problem.text[-10 * MAX_ANSWER :])
    options = {
        first or second: body.strip().partition("\n")[0]
        for first, second, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    }
    value = read_value(text)
    found = [letter for letter, body in options.items() if plainly_equal(read_value(body), value)]
    return found[0] if len(found) == 1 else None
