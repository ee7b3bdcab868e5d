"""The `math` grader: numbers, formulas, sets and short text, judged by what they mean."""

import asyncio
import re
from collections import Counter, OrderedDict
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache
from typing import Any

from rollout.base.errors import RequestError
from rollout.config.grader import GraderConfig
from rollout.core.grading import Output, Verdict
from rollout.core.problem import Problem
from rollout.grading.contract import Found, Overran
from rollout.grading.equivalence import plainly_equal
from rollout.grading.extraction import extract
from rollout.grading.options import extract_choice, letters, listed_options, option_saying
from rollout.grading.pace import Pace
from rollout.grading.reading import read_value
from rollout.grading.sandbox import Sandbox
from rollout.grading.units import NO_UNIT, SCALES
from rollout.grading.values import Amount, Numeral, Relation, Value, Words, formulas

CACHED_CHECKS = 16_384
STRIKES = 2
"""In one grouping, an answer whose comparisons overran this often is compared no further."""

PLACEHOLDER = re.compile(r"(?i)n/a|proof|nan|null|tbd|todo|#[a-z/0]+[!?]?|[-?.*_\s]*")
# What JSON makes of \boxed, \frac, \right and \text when the backslash is not doubled.
LOST_BACKSLASH = re.compile(r"[\x08\f\r\t][a-z]|^(?:rac|ext)\{")
SENTENCE = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]{2,} [a-zA-Z]{2,}(?![^{]*\})")
ASKED_FORMULA = re.compile(
    r"(?is).*\b(?:find|compute|what is|value of|evaluate|determine|calculate) (.+?)(?:[.?,]|$)"
)
SPACING = re.compile(r"[\s${}()]|\\[()\[\],;!]")
ASKED_SCALE = re.compile(
    r"(?i)\b(?:what|how many|in|as an?|nearest|the) (percent|\w+ion|dozen|thousand)"
)


class Math:
    def __init__(self, config: GraderConfig) -> None:
        self._sympy = Sandbox("rollout.grading.symbolic:check", config)
        self._checks: OrderedDict[tuple[str, ...], Future[Any]] = OrderedDict()
        self._pace = Pace()

    @property
    def progress(self) -> int:
        return self._sympy.finished

    def extract(self, output: Output, problem: str) -> Found | None:
        options = listed_options(problem)
        found = extract_choice(output, options) if options else extract(output)
        if found and "=" in found.answer and _answers(problem, found.answer):
            return found._replace(answer=found.answer.rpartition("=")[2].strip())
        return found

    async def group(self, answers: list[str]) -> list[int]:
        """Each answer joins the first group whose first answer it equals.

        It must not plainly differ from another member, or 6 would unite 6 km and 6 cm.
        """
        groups: list[dict[str, Value]] = []
        numbers, strikes = [], Counter[str]()
        for answer in answers:
            await self._pace.share()
            value = read_value(answer)
            number = await self._place(answer, value, groups, strikes)
            if number == len(groups):
                groups.append({})
            groups[number][answer] = value
            numbers.append(number)
        return numbers

    async def _place(
        self, answer: str, value: Value, groups: list[dict[str, Value]], strikes: Counter[str]
    ) -> int:
        for number, members in enumerate(groups):
            first = next(iter(members))
            same = plainly_equal(members[first], value)
            if (
                same is None
                and max(strikes[first], strikes[answer]) < STRIKES
                and await self._is_tame(first)
                and await self._is_tame(answer)
            ):
                same = await self._check(*sorted((first, answer)))
                strikes.update((first, answer) if same is None else ())
            if same and all(plainly_equal(one, value) is not False for one in members.values()):
                return number
        return len(groups)

    def ungradable(self, problem: Problem) -> str | None:
        if problem.gold is None:
            return None
        gold, options = _final_gold(problem.gold), listed_options(problem.text)
        if options and (letters(gold) or gold) in options:
            return None
        value = read_value(gold)
        readable = _looks_like_answer(gold, value)
        if readable and any(formulas(value)):
            readable = self._sympy.submit(gold).result() is True
        return None if readable else f"cannot read the gold answer {gold[:80]!r} as mathematics"

    async def judge(self, problem: Problem, output: Output, answer: str | None) -> Verdict:
        if problem.gold is None:
            return "no_gold"
        if answer is None:
            return "unanswered"
        gold, options = _final_gold(problem.gold), listed_options(problem.text)
        if options and (letter := letters(gold) or gold) in options:
            return await self._judge_choice(options, letter, answer)
        if answer in options and option_saying(options, gold) not in (None, answer):
            return "wrong"
        answer = options.get(answer, answer)
        expected, given = read_value(gold), read_value(answer)
        same = plainly_equal(expected, given)
        if same or _implied(expected, given, problem.text):
            return "correct"
        readable = _looks_like_answer(gold, expected) and await self._works_out(gold)
        if readable is False:
            raise RequestError(
                f"cannot read the gold answer {gold[:80]!r} as mathematics; "
                "correct it, or set grader.name=exact to compare text"
            )
        if same is None and readable and await self._is_tame(answer):
            same = await self._check(*sorted((gold, answer)))
        return "timeout" if same is None else "correct" if same else "wrong"

    async def _judge_choice(self, options: dict[str, str], gold: str, answer: str) -> Verdict:
        """An answer that is no letter must equal the gold's option, and no other."""
        if answer in options:
            return "correct" if answer == gold else "wrong"
        for letter in (gold, *sorted(options.keys() - {gold})):
            same = plainly_equal(read_value(options[letter]), read_value(answer))
            if same is None and await self._is_tame(answer):
                same = await self._check(*sorted((options[letter], answer)))
            if same != (letter == gold):
                return "timeout" if same is None else "wrong"
        return "correct"

    def close(self) -> None:
        self._sympy.close()

    async def _is_tame(self, answer: str) -> bool:
        """Trying each answer alone first means that a runaway one overruns only once."""
        return await self._works_out(answer) is not None

    async def _works_out(self, answer: str) -> bool | None:
        return not any(formulas(read_value(answer))) or await self._check(answer)

    async def _check(self, *answers: str) -> bool | None:
        """`symbolic.check`, or None if it overran. Requests that ask the same share one call."""
        future = self._checks.get(answers)
        if future is None or (future.done() and future.exception()):
            future = self._checks[answers] = self._sympy.submit(*answers)
        self._checks.move_to_end(answers)
        if len(self._checks) > CACHED_CHECKS:
            self._checks.popitem(last=False)
        if not future.done():
            await asyncio.shield(asyncio.wrap_future(future))
        return None if isinstance(result := future.result(), Overran) else bool(result)


def _answers(problem: str, equation: str) -> bool:
    """Whether the problem ends by asking for the left side, so that `m + n = 7` answers 7."""
    if not isinstance(read_value(equation), Relation):
        return False
    asked = ASKED_FORMULA.match(problem[-200:].strip())
    return bool(asked and SPACING.sub("", asked[1]) == SPACING.sub("", equation.partition("=")[0]))


@lru_cache(maxsize=1024)
def _final_gold(gold: str) -> str:
    """A gold may be a whole solution, with its answer in a box or after a marker."""
    found = extract(Output(gold)) if re.search(r"box|####|nswer", gold) else None
    return found.answer if found and found.rule != "sentence" else gold.strip()


def _looks_like_answer(gold: str, value: Value) -> bool:
    if isinstance(value, Amount) and value.number is not None:
        return True
    if isinstance(value, Words) and (len(value.text.split()) > 6 or len(value.text) > 100):
        return False
    if PLACEHOLDER.fullmatch(gold) or LOST_BACKSLASH.search(gold):
        return False
    return not any(map(SENTENCE.search, formulas(value)))


def _implied(gold: Value, answer: Value, problem: str) -> bool:
    """Whether the two differ only by what the question itself supplies: a base, or a scale."""
    if isinstance(gold, Numeral) and isinstance(answer, Amount):
        return answer.unit == NO_UNIT and answer.text.upper().lstrip("0") == gold.digits
    if not (isinstance(gold, Amount) and isinstance(answer, Amount)):
        return False
    scales = {gold.unit.scale, answer.unit.scale}
    if len(scales) == 1 or None not in scales:
        return False
    asked = {SCALES.get(word.lower()) for word in ASKED_SCALE.findall(problem)}
    unscaled = (replace(one, unit=one.unit._replace(scale=None)) for one in (gold, answer))
    return scales - {None} <= asked and bool(plainly_equal(*unscaled))
