"""The `exact` grader: the answer must be the gold, letter for letter."""

import re
import unicodedata

from rollout.core.grading import Output, Verdict
from rollout.core.problem import Problem
from rollout.grading.contract import Found
from rollout.grading.extraction import Style, extract
from rollout.grading.gold_text import STAND_IN
from rollout.grading.notation import unwrap
from rollout.grading.sentences import last_line
from rollout.grading.tasks.by_answer import ByAnswer
from rollout.grading.values import MAX_ANSWER
from rollout.problems.values import gold_text


def _tidy(text: str) -> str:
    text = unwrap(" ".join(unicodedata.normalize("NFC", text).split()))
    wrapped = re.fullmatch(r"\\(?:text\w*|mathrm) ?\{([^{}]*)\}", text)
    # The readers turn a gold of `1,000` or `18.0` into its plain digits, so the answer must follow.
    return gold_text(wrapped[1] if wrapped else text) or ""


def _stated(sentence: str) -> str:
    """Drop the end of a tag, or of bold type, that began before the marker."""
    text = sentence.partition("</answer>")[0]
    return text.replace("**", "") if text.count("**") == 1 else text


def _others(found: Found, answer: str) -> tuple[str, ...]:
    return tuple(rival for rival in map(_tidy, found.rivals) if rival != answer)


STYLE = Style(_stated, last_line)


class Exact(ByAnswer):
    prompt = (
        "{{ problem }}\n\nWork this out step by step, with a blank line between steps. "
        'End with a line that holds "Answer:" and your answer alone.'
    )

    def extract(self, output: Output, problem: str) -> Found | None:
        found = extract(output, STYLE)
        answer = found and _tidy(found.answer)
        return Found(answer, found.rule, _others(found, answer)) if found and answer else None

    def ungradable(self, problem: Problem) -> str | None:
        if problem.gold is not None and STAND_IN.fullmatch(_tidy(problem.gold)):
            return f"the gold {problem.gold[:80]!r} is a placeholder, and no answer"
        if problem.gold is not None and len(_tidy(problem.gold)) > MAX_ANSWER:
            return f"the gold is longer than any answer may be, which is {MAX_ANSWER:,} characters"
        return None

    async def verdict(self, problem: Problem, answer: str | None) -> Verdict:
        if problem.gold is None:
            return "no_gold"
        if answer is None:
            return "unanswered"
        return "correct" if answer == _tidy(problem.gold) else "wrong"
