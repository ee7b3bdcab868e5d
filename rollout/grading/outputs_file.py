"""Judges a file of outputs that were made elsewhere."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rollout.base.errors import RequestError, UsageError
from rollout.config.grader import GraderConfig
from rollout.core.finish_reasons import FINISH_REASONS
from rollout.core.grading import Graded, GradeRequest, Output
from rollout.core.problem import Problem
from rollout.grading.grader import Grader
from rollout.grading.graders import check_grader
from rollout.problems.choices import read_options
from rollout.problems.conversation import conversation
from rollout.problems.gold import read_gold
from rollout.problems.layout import CHOICES_COLUMNS, GOLD_COLUMNS, PROBLEM_COLUMNS
from rollout.problems.row import Row, fold
from rollout.problems.rows import read_rows
from rollout.problems.values import cell_text, clean, to_json

ADDED = ("answer", "correct", "answerrule", "verdict", "gradingerror")
ENDINGS = {
    "finish_reason": {reason: ending == "finished" for reason, ending in FINISH_REASONS.items()},
    "finished": {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False},
}


@dataclass(frozen=True)
class GradedRow:
    where: str
    values: dict[str, Any]
    """The row's own columns, and then its answer and verdict."""
    verdict: str
    error: str | None = None


def grade_file(path: str, config: GraderConfig, emit: Callable[[GradedRow], None]) -> Counter[str]:
    """Gives each row to `emit`, in order, and counts the verdicts."""
    check_grader(config)
    verdicts = asyncio.run(_grade_rows(path, config, emit))
    if not verdicts:
        raise UsageError(f"{path}: there are no rows to grade")
    return verdicts


async def _grade_rows(
    path: str, config: GraderConfig, emit: Callable[[GradedRow], None]
) -> Counter[str]:
    grader = Grader(config)
    verdicts = Counter[str]()
    waiting: deque[tuple[Row, asyncio.Task[tuple[Graded, ...]]]] = deque()

    async def emit_until(left: int) -> None:
        while len(waiting) > left:
            graded = await _graded(*waiting.popleft())
            emit(graded)
            verdicts[graded.verdict] += 1

    try:
        try:
            for row in read_rows(path):
                waiting.append((row, asyncio.create_task(grader.run(_request(row)))))
                await emit_until(grader.capacity.requests)
        except UsageError:
            await emit_until(0)  # The rows before a bad one are not lost.
            raise
        await emit_until(0)
    finally:
        for _, task in waiting:
            task.cancel()
        await grader.close()
    return verdicts


async def _graded(row: Row, task: asyncio.Task[tuple[Graded, ...]]) -> GradedRow:
    kept = {column: cell for column, cell in row.values.items() if fold(column) not in ADDED}
    added: dict[str, str | bool | None]
    try:
        [(answer, rule, verdict, correct)] = await task
    except RequestError as error:
        added = {"answer": None, "correct": None, "answer_rule": None, "verdict": "error"}
        added["grading_error"] = str(error)
        return GradedRow(row.where, kept | added, "error", str(error))
    added = {"answer": answer, "correct": correct, "answer_rule": rule, "verdict": verdict}
    return GradedRow(row.where, kept | added, verdict)


def _request(row: Row) -> GradeRequest:
    columns = {fold(column): column for column in row.values}
    if "output" not in columns:
        raise row.error(f'no column is named "output". {row.listing()}')
    cell = row.get(row.find(["output"], "a different name") or "")
    if isinstance(cell, list | dict):
        raise row.error('"output" must be one text; give each output a row of its own')
    text = clean(cell).replace("\r\n", "\n") if isinstance(cell, str) else cell_text(cell)
    question = _problem(row, columns)
    with suppress(UsageError):  # Such a column may hold something else.
        listed = next((row.get(columns[name]) for name in CHOICES_COLUMNS if name in columns), None)
        if options := read_options(listed):
            question = options.appended_to(question)
    problem = Problem(row.where, question, _gold(row, columns), to_json(row.values))
    return GradeRequest(problem, (Output(text, _finished(row, columns)),))


def _gold(row: Row, columns: dict[str, str]) -> str | None:
    if column := row.find(["gold"], "a different name"):
        return _read_gold(row, row.get(column))
    # Our own `answer`, in a file that is graded again, must never pass for the gold.
    others = [columns[name] for name in map(fold, GOLD_COLUMNS) if name in columns]
    if others and "verdict" not in columns:
        raise row.error(f'no column is named "gold"; if "{others[0]}" holds it, rename that column')
    return None


def _read_gold(row: Row, cell: Any) -> str | None:
    """As `read_gold`, with other advice, since this takes no `problems.decimal_mark`."""
    try:
        return read_gold(row, cell)
    except UsageError:
        comma, point = read_gold(row, cell, "comma"), read_gold(row, cell, "point")
    # Either mark would do, so the mark was all that was wrong.
    raise row.error(
        f'the gold "{cell_text(cell)}" is {comma} if the decimal mark is a comma, and {point} if '
        "it is a point; save the file as JSONL"
    )


def _problem(row: Row, columns: dict[str, str]) -> str:
    names = (*PROBLEM_COLUMNS, "puzzle", "puzzles", "input")
    cell = next((row.get(columns[name]) for name in names if name in columns), None)
    try:
        messages = conversation(cell)
    except UsageError:
        messages = None  # Most graders never read the problem, so an odd one stops nothing.
    return messages[-1].content if messages else cell_text(cell)


def _finished(row: Row, columns: dict[str, str]) -> bool:
    finished = True
    for name, meanings in ENDINGS.items():
        if fold(name) in columns and (value := cell_text(row.get(columns[fold(name)])).lower()):
            if value not in meanings:
                raise row.error(f'unknown {name} "{value[:40]}"; use one of {", ".join(meanings)}')
            finished &= meanings[value]
    return finished
