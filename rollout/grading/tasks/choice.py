"""The `choice` grader: multiple choice, with options lettered from A to J."""

import re

from rollout.base.errors import RequestError
from rollout.core.grading import Output, Verdict
from rollout.core.problem import Problem
from rollout.grading.contract import Found
from rollout.grading.options import extract_choice, letters, listed_options, option_saying
from rollout.grading.tasks.literal import Literal


class Choice(Literal):
    def extract(self, output: Output, problem: str) -> Found | None:
        return extract_choice(output, listed_options(problem))

    async def judge(self, problem: Problem, output: Output, answer: str | None) -> Verdict:
        if problem.gold is None:
            return "no_gold"
        options = listed_options(problem.text)
        gold = problem.gold if problem.gold in options else letters(problem.gold)
        # A bare number might count the options from 0 or from 1, or be one of them.
        if gold is None and not re.fullmatch(r"\s*\d\s*", problem.gold):
            gold = option_saying(options, problem.gold)
        if gold is None:
            raise RequestError(
                f"the gold answer {problem.gold[:80]!r} names no option; give its letter, A to J"
            )
        if answer is None:
            return "unanswered"
        return "correct" if answer == gold else "wrong"
