"""The `math` grader: numbers, formulas, sets and short text, judged by what they mean."""

import asyncio
from collections import Counter, OrderedDict
from concurrent.futures import Future
from typing import Any

from rollout.config.grader import GraderConfig
from rollout.core.grading import VERDICTS, Output, Verdict
from rollout.core.problem import Problem
from rollout.grading.comparison import compare, same_number
from rollout.grading.contract import Found, Overran
from rollout.grading.equivalence import NeedsSympy, give_up, plainly_equal
from rollout.grading.extraction import extract
from rollout.grading.gold_text import UnreadableGold, final_gold, looks_like_answer, unreadable
from rollout.grading.options import extract_choice, letters, listed_options, option_saying
from rollout.grading.pace import Pace
from rollout.grading.question import asks_for
from rollout.grading.reading import read_value
from rollout.grading.sandbox import CHILDREN, Sandbox
from rollout.grading.tasks.by_answer import ByAnswer
from rollout.grading.values import Relation, Value, formulas
from rollout.prompts import MATHS

CACHED_CHECKS = 16_384
STRIKES = 2
"""In one grouping, an answer whose comparisons overran this often is compared no further."""


class Math(ByAnswer):
    prompt = MATHS

    def __init__(self, config: GraderConfig) -> None:
        super().__init__(config)
        self._sympy = Sandbox("rollout.grading.symbolic:check", config)
        self._checks: OrderedDict[tuple[str, ...], Future[Any]] = OrderedDict()
        self._pace = Pace()

    @property
    def progress(self) -> int:
        return self._sympy.finished

    def load_ahead(self) -> None:
        for _ in range(CHILDREN):
            self._sympy.submit("x", "2x")

    def extract(self, output: Output, problem: str) -> Found | None:
        options = listed_options(problem)
        found = extract_choice(output, options) if options else extract(output)
        if found and "=" in found.answer:
            return found._replace(answer=_as_asked(problem, found.answer))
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
                result = await self._check(*sorted((first, answer)))
                strikes.update((first, answer) if result == "timeout" else ())
                same = result == "correct"
            if same and all(plainly_equal(one, value) is not False for one in members.values()):
                return number
        return len(groups)

    def ungradable(self, problem: Problem) -> str | None:
        if problem.gold is None:
            return None
        gold, options = final_gold(problem.gold), listed_options(problem.text)
        if options and (letters(gold) or gold) in options:
            return None
        readable = looks_like_answer(gold)
        if readable and any(formulas(read_value(gold))):
            readable = self._submit(gold).result() is True
        return None if readable else unreadable(gold)

    async def verdict(self, problem: Problem, answer: str | None) -> Verdict:
        if problem.gold is None:
            return "no_gold"
        if answer is None:
            return "unanswered"
        gold, options = final_gold(problem.gold), listed_options(problem.text)
        if not options and (same := same_number(read_value(gold), read_value(answer))) is not None:
            return VERDICTS[same]
        if options and (letter := letters(gold) or gold) in options:
            return await self._judge_choice(options, letter, answer)
        if answer in options and option_saying(options, gold) not in (None, answer):
            return "wrong"
        if not looks_like_answer(gold) or await self._works_out(gold) == "wrong":
            raise UnreadableGold(unreadable(gold))
        if answer == problem.gold.strip():
            return "correct"
        gold, answer = _as_asked(problem.text, gold), options.get(answer, answer)
        return await self._compare(gold, answer, problem.text)

    async def _judge_choice(self, options: dict[str, str], gold: str, answer: str) -> Verdict:
        """An answer that is no letter must equal the gold's option, and no other."""
        if answer in options or set(answer.split(", ")) <= options.keys():
            return "correct" if answer == gold else "wrong"
        verdict = await self._compare(options[gold], answer, "")
        for letter in sorted(options.keys() - {gold}) if verdict == "correct" else ():
            other = await self._compare(options[letter], answer, "")
            if other in ("correct", "timeout"):
                return "wrong" if other == "correct" else other
        return verdict

    async def _compare(self, gold: str, answer: str, problem: str) -> Verdict:
        try:
            values = read_value(gold), read_value(answer)
            return VERDICTS[compare(*values, problem, give_up, give_up)]
        except NeedsSympy:
            if await self._is_tame(gold) and await self._is_tame(answer):
                return await self._check(gold, answer, problem)
            return "timeout"

    def close(self) -> None:
        self._sympy.close()

    async def _is_tame(self, answer: str) -> bool:
        """Trying each answer alone first means that a runaway one overruns only once."""
        return await self._works_out(answer) != "timeout"

    async def _works_out(self, answer: str) -> Verdict:
        return await self._check(answer) if any(formulas(read_value(answer))) else "correct"

    async def _check(self, *arguments: str) -> Verdict:
        future = self._submit(*arguments)
        if not future.done():
            await asyncio.shield(asyncio.wrap_future(future))
        return "timeout" if isinstance(result := future.result(), Overran) else VERDICTS[result]

    def _submit(self, *arguments: str) -> Future[Any]:
        """Call `symbolic.check` in a child. Requests that ask the same share one call."""
        future = self._checks.get(arguments)
        if future is None or (future.done() and future.exception()):
            future = self._checks[arguments] = self._sympy.submit(*arguments)
        self._checks.move_to_end(arguments)
        if len(self._checks) > CACHED_CHECKS:
            self._checks.popitem(last=False)
        return future


def _as_asked(problem: str, answer: str) -> str:
    """If the problem ends by asking for m + n, then `m + n = 7` is 7."""
    is_equation = "=" in answer and isinstance(read_value(answer), Relation)
    if is_equation and asks_for(problem, answer.partition("=")[0]):
        return answer.rpartition("=")[2].strip(" $")
    return answer
