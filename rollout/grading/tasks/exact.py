"""The `exact` grader: the answer must be the gold, letter for letter."""

import re
import unicodedata

from rollout.grading.contract import Found, Output, Verdict
from rollout.grading.extraction import Style, extract
from rollout.grading.notation import unwrap
from rollout.grading.tasks.literal import Literal
from rollout.problems.problem import Problem


def _tidy(text: str) -> str:
    text = unwrap(" ".join(unicodedata.normalize("NFC", text).split()))
    wrapped = re.fullmatch(r"\\(?:text\w*|mathrm) ?\{([^{}]*)\}", text)
    return wrapped[1].strip() if wrapped else text


STYLE = Style(
    stated=lambda sentence: sentence.partition("</answer>")[0].removesuffix(
        "**" * (sentence.count("**") == 1)
    ),
    closing=lambda response: response.rstrip().rpartition("\n")[2],
)


class Exact(Literal):
    def extract(self, output: Output) -> Found | None:
        found = extract(output, STYLE)
        answer = found and _tidy(found.answer)
        return Found(answer, found.rule) if found and answer else None

    async def judge(self, problem: Problem, output: Output, answer: str | None) -> Verdict:
        if problem.gold is None:
            return "no_gold"
        if answer is None:
            return "unanswered"
        return "correct" if answer == _tidy(problem.gold) else "wrong"
