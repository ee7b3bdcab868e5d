"""The `game24` grader: make 24 from the problem's four numbers, each used once, with + - * /."""

import ast
import operator
import re
from fractions import Fraction

from rollout.core.grading import Output, Verdict
from rollout.core.problem import Problem
from rollout.errors import RequestError
from rollout.grading.contract import Found
from rollout.grading.extraction import Style, extract
from rollout.grading.notation import normalise
from rollout.grading.sentences import last_line
from rollout.grading.tasks.by_answer import ByAnswer

TARGET = 24
MAX_EXPRESSION = 200
OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
RUN = re.compile(r"\b\d{1,9}(?:(?:,? and |, ?|[ \t]+)\d{1,9}\b)+")
FRACTION = re.compile(r"\\frac ?\{([^{}]*)\} ?\{([^{}]*)\}")


def expression(text: str) -> str | None:
    """The arithmetic in a line, without spaces and without its "= 24"."""
    if len(text) > MAX_EXPRESSION:
        return None
    # A power must stay visible, so that it is judged wrong and not read as something else.
    text = normalise(re.sub(r"(?<=[\d)]) ?\*\* ?(?=[\d(])", "^", text))
    while (flatter := FRACTION.sub(r"((\1)/(\2))", text)) != text:
        text = flatter
    text = re.sub(r"\\times|\\cdot|(?<=[\d)]) ?[xX] ?(?=[\d(])", "*", text).replace(r"\div", "/")
    text = text.translate(str.maketrans("[]{}", "()()"))
    runs = re.findall(r"(?:\\?sqrt|[-+*/^!()\d ]|\.(?=\d))+", re.sub(r"\(left.*", "", text))
    runs = [run.strip() for run in runs if re.search(r"[\d)!] ?[-+*/^(]", run)]
    if not runs:
        return None
    longest = max(runs, key=lambda run: len(re.findall(r"\d+", run)))
    return re.sub(r"(?<=[\d)])(?=\()|(?<=\))(?=\d)", "*", re.sub(r"(?<!\d) | (?!\d)", "", longest))


STYLE = Style(str.strip, last_line)


class Game24(ByAnswer):
    prompt = (
        "{{ problem }}\n\nWork this out step by step, with a blank line between steps. "
        'End with a line that holds "Answer:" and your whole expression.'
    )

    def extract(self, output: Output, problem: str) -> Found | None:
        found = extract(output, STYLE)
        answer = found and expression(found.answer)
        if not (found and answer):
            return None
        rivals = (one for one in map(expression, found.rivals) if one and one != answer)
        return Found(answer, found.rule, tuple(rivals))

    def ungradable(self, problem: Problem) -> str | None:
        try:
            puzzle_numbers(problem.text)
        except RequestError as error:
            return str(error)
        return None

    async def verdict(self, problem: Problem, answer: str | None) -> Verdict:
        numbers = puzzle_numbers(problem.text)
        if answer is None:
            return "unanswered"
        return "correct" if solves(answer, numbers) else "wrong"


def puzzle_numbers(problem: str) -> list[int]:
    """The last four numbers that stand in a row, so that worked examples may come first."""
    for run in reversed(RUN.findall(problem)):
        if len(numbers := re.findall(r"\d+", run)) == 4:
            return sorted(map(int, numbers))
    raise RequestError(
        f'game24 needs four numbers in a row in the problem, such as "4 5 6 10": {problem[:80]!r}'
    )


def solves(answer: str, numbers: list[int]) -> bool:
    if sorted(map(int, re.findall(r"\d+", answer))) != numbers:
        return False
    try:
        return _value(ast.parse(answer, mode="eval").body) == TARGET
    except (SyntaxError, ValueError, ZeroDivisionError):
        return False


def _value(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(value=int(number)):
            return Fraction(number)
        case ast.UnaryOp(op=ast.USub()):
            return -_value(node.operand)
        case ast.BinOp() if type(node.op) in OPERATIONS:
            return Fraction(OPERATIONS[type(node.op)](_value(node.left), _value(node.right)))
    raise ValueError("not one of the four operations")
