"""Judges a file of outputs that were made elsewhere."""

import asyncio
import re
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rollout.config.grader import GraderConfig
from rollout.core.finish_reasons import FAILURES, FINISH_REASONS
from rollout.core.grading import Graded, GradeRequest, Output
from rollout.core.problem import Problem
from rollout.core.reasoning import is_thinking, split_reasoning
from rollout.core.replies import is_no_reply
from rollout.errors import RequestError, UsageError
from rollout.grading.added_columns import IF_GIVEN, free_names, users_own
from rollout.grading.grader import GraderEngine
from rollout.grading.graders import check_grader
from rollout.problems.choices import read_options
from rollout.problems.conversation import conversation
from rollout.problems.gold import read_gold
from rollout.problems.layout import CHOICES_COLUMNS, GOLD_COLUMNS, PROBLEM_COLUMNS
from rollout.problems.row import Row, fold
from rollout.problems.rows import read_rows
from rollout.problems.values import cell_text, clean, to_json

ENDINGS = {
    "finish_reason": {reason: ending == "finished" for reason, ending in FINISH_REASONS.items()},
    "finished": {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False},
}

_ERROR_COLUMNS = (
    *("error", "errors", "err", "errormessage", "errormsg", "errortype", "errorcode", "apierror"),
    *("iserror", "haserror", "errored", "exception", "traceback", "refusal", "refused"),
)
_NO_ERROR = ("", "0", "0.0", "false", "no", "none", "null", "nan", "n/a", "-", "ok", "[]", "{}")
_STATUS_COLUMNS = ("status", "statuscode", "httpstatus")
_FAILED_STATUS = re.compile(r"[45]\d\d|error(ed)?|fail(ed|ure)|time(d)?[ _]?out|cancell?ed|expired")
_FAILURE_COLUMNS = (*_ERROR_COLUMNS, *_STATUS_COLUMNS, "finishreason")
_NO_REPLY = Graded(None, None, "no_reply", None)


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
    names = free_names(_columns(path))
    grader = GraderEngine(config)
    verdicts = Counter[str]()
    waiting: deque[tuple[Row, asyncio.Task[Graded]]] = deque()

    async def emit_until(left: int) -> None:
        while len(waiting) > left:
            graded = await _graded(*waiting.popleft(), names)
            emit(graded)
            verdicts[graded.verdict] += 1

    try:
        try:
            for row in map(users_own, read_rows(path)):
                request = _request(row, config.name != "code")
                judging = _judge(grader, request, row, config.needs_gold)
                waiting.append((row, asyncio.create_task(judging)))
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


def _columns(path: str) -> set[str]:
    """Those of any row, so that a name means one thing in the whole file."""
    columns: set[str] = set()
    with suppress(UsageError):  # It is raised again, once the rows before it are graded.
        for row in read_rows(path):
            columns.update(users_own(row).values)
    return columns


async def _judge(grader: GraderEngine, request: GradeRequest, row: Row, needs_gold: bool) -> Graded:
    [output], failed = request.outputs, _failed(row)
    has_no_gold = needs_gold and request.problem.gold is None
    if (failed or not output.text.strip()) and not has_no_gold:
        return _NO_REPLY
    if _looped(row) and not has_no_gold:
        return Graded(None, None, "unanswered", None)
    [graded] = await grader.run(request)
    if graded.correct is False and _is_no_reply(output):
        return _NO_REPLY
    if graded.verdict == "unanswered" and not output.finished:
        return graded._replace(correct=None)
    return graded


def _is_no_reply(output: Output) -> bool:
    """Reasoning that was cut off, or never closed, is an attempt."""
    response = split_reasoning(output.text).response
    if not response.strip() and (not output.finished or is_thinking(output.text, opened=False)):
        return False
    return is_no_reply(response)


async def _graded(row: Row, task: asyncio.Task[Graded], names: dict[str, str]) -> GradedRow:
    verdict: str
    try:
        graded = await task
        verdict, error = graded.verdict, None
    except RequestError as failure:
        graded, verdict, error = _NO_REPLY, "error", str(failure)
    added: dict[str, Any] = {"answer": graded.answer}
    added |= {name: getattr(graded, name) for name in IF_GIVEN if getattr(graded, name) is not None}
    added |= {"correct": graded.correct, "answer_rule": graded.rule, "verdict": verdict}
    if error is not None:
        added["grading_error"] = error
    values = row.values | {names[name]: value for name, value in added.items()}
    return GradedRow(row.where, values, verdict, error)


def _failed(row: Row) -> bool:
    """Whether the row says that its request failed, whatever text it has."""
    for column, cell in row.values.items():
        name = fold(column)
        said = cell_text(cell).lower() if name in _FAILURE_COLUMNS and cell else ""
        if name in _ERROR_COLUMNS and said not in _NO_ERROR:
            return True
        if name in _STATUS_COLUMNS and _FAILED_STATUS.fullmatch(said):
            return True
        if name == "finishreason" and FINISH_REASONS.get(said) in FAILURES:
            return True
    return False


def _looped(row: Row) -> bool:
    """Whether the text was stopped for repeating itself. It has no answer, whatever it repeats."""
    cells = (cell for column, cell in row.values.items() if fold(column) == "finishreason")
    return any(cell_text(cell).lower() == "loop" for cell in cells)


def _request(row: Row, may_use_gold: bool) -> GradeRequest:
    failed = _failed(row)
    columns = {fold(column): column for column in row.values}
    if "output" not in columns and not failed:
        raise row.error(f'no column is named "output". {row.listing()}')
    cell = None if failed else row.get(row.find(["output"], "a different name") or "")
    if isinstance(cell, list | dict):
        raise row.error('"output" must be one text; give each output a row of its own')
    text = clean(cell).replace("\r\n", "\n") if isinstance(cell, str) else cell_text(cell)
    question = _problem(row, columns)
    with suppress(UsageError):  # Such a column may hold something else.
        listed = next((row.get(columns[name]) for name in CHOICES_COLUMNS if name in columns), None)
        if options := read_options(listed):
            question = options.appended_to(question)
    gold = _gold(row, columns) if may_use_gold else None
    problem = Problem(row.where, question, gold, to_json(row.values))
    return GradeRequest(problem, (Output(text, not failed and _finished(row, columns)),))


def _gold(row: Row, columns: dict[str, str]) -> str | None:
    if column := row.find(["gold"], "a different name"):
        return _read_gold(row, row.get(column))
    others = [columns[name] for name in map(fold, GOLD_COLUMNS) if name in columns]
    if others:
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
