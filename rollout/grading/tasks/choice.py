"""The `choice` grader: multiple choice, with options lettered from A to J."""

import re

from rollout.core.grading import Output, Verdict
from rollout.core.problem import Problem
from rollout.errors import RequestError
from rollout.grading.contract import Found
from rollout.grading.notation import is_foreign
from rollout.grading.options import extract_choice, letters, listed_options, option_saying
from rollout.grading.tasks.by_answer import ByAnswer


class Choice(ByAnswer):
    prompt = (
        "{{ problem }}\n\nWork this out step by step, with a blank line between steps. "
        'End with a line that holds "Answer:" and the letter of your choice.'
    )

    def extract(self, output: Output, problem: str) -> Found | None:
        return extract_choice(output, listed_options(problem))

    def ungradable(self, problem: Problem) -> str | None:
        if problem.gold is None or _gold_letters(problem.gold, problem.text):
            return None
        return f"the gold answer {problem.gold[:80]!r} names no option; give its letter, A to J"

    async def verdict(self, problem: Problem, answer: str | None) -> Verdict:
        if problem.gold is None:
            return "no_gold"
        if reason := self.ungradable(problem):
            raise RequestError(reason)
        if answer is None:
            return "unanswered"
        if answer == _gold_letters(problem.gold, problem.text):
            return "correct"
        return "undecided" if is_foreign(answer) else "wrong"


def _gold_letters(gold: str, problem: str) -> str | None:
    options = listed_options(problem)
    if chosen := gold if gold in options else letters(gold):
        return chosen
    # A bare number might count the options from 0 or from 1, or be one of them.
    return None if re.fullmatch(r"\s*\d\s*", gold) else option_saying(options, gold)
