"""Which column holds what, and the problem that a row makes."""

from dataclasses import dataclass, replace
from typing import Any

from rollout.base.errors import UsageError
from rollout.config.problems import NO_COLUMN, ProblemsConfig
from rollout.core.messages import Message
from rollout.core.problem import Problem, Solution
from rollout.problems.choices import Options, option_columns, read_options
from rollout.problems.conversation import conversation
from rollout.problems.gold import read_gold, solution_gold
from rollout.problems.ids import content_id
from rollout.problems.row import Row, fold
from rollout.problems.values import cell_text, nested, to_json

MAX_PROBLEM_CHARACTERS = 1_000_000
MAX_ROW_CHARACTERS = 16_000_000
MAX_ID_CHARACTERS = 1_000

_VERL_GOLD = "reward_model.ground_truth"
PROBLEM_COLUMNS = ("problem", "question", "prompt", "messages")
GOLD_COLUMNS = (
    *("answer", "gold", "gold_answer", "final_answer", "expected_answer", "correct_answer"),
    *("reference_answer", "answer_key", "ground_truth", "gt", "target", _VERL_GOLD),
)
ID_COLUMNS = ("id", "unique_id", "problem_id", "question_id", "uid", "uuid")
CHOICES_COLUMNS = ("choices", "options")


@dataclass(frozen=True)
class _Layout:
    problem: str
    gold: str | None
    reference: str | None
    """A worked solution, which gives the gold where the gold column does not."""
    id: str | None
    choices: str | None
    options: tuple[str, ...]
    solutions: str | None


class RowParser:
    """Turns rows into problems. Rows of JSON need not all have the same keys."""

    def __init__(self, config: ProblemsConfig) -> None:
        self._config = config
        self._columns: tuple[str, ...] = ()
        self._layout: _Layout | None = None

    def parse(self, row: Row) -> Problem:
        """The problem in `row`. Its id may be that of an earlier row."""
        if self._layout is None or self._columns != tuple(row.values):
            self._layout, self._columns = self._find_layout(row), tuple(row.values)
        layout = self._layout
        gold = self._gold(row, layout)
        try:
            problem = self._problem(row, layout, gold)
        except UsageError as error:
            raise row.error(str(error)) from error
        except RecursionError as error:
            raise row.error("the row is nested too deeply") from error
        return problem if problem.id else replace(problem, id=content_id(problem))

    def _find_layout(self, row: Row) -> _Layout:
        config = self._config
        # verl fixes its own columns, and converters leave the source's beside them.
        is_verl = "prompt" in row.values and row.get(_VERL_GOLD) is not None
        problem = self._column(row, "problem_column", ("prompt",) if is_verl else PROBLEM_COLUMNS)
        if problem is None:
            setting = config.setting("problem_column")
            title = "; the first row must name the columns, with no title above it"
            raise row.error(
                f"no column is named {', '.join(PROBLEM_COLUMNS)}; name the one that holds the "
                f"problem with {setting}{title if row.delimiter else ''}. " + row.listing()
            )
        solutions = self._column(row, "steps_column" if config.steps_column else "solutions_column")
        taken = (problem, solutions)
        gold = self._column(row, "gold_column", (_VERL_GOLD,) if is_verl else GOLD_COLUMNS, taken)
        reference = None
        if gold and fold(gold) == "solution":
            gold, reference = None, gold
        elif not config.gold_column:
            reference = self._column(row, "gold_column", ("solution",), taken)
        choices = self._column(row, "choices_column", CHOICES_COLUMNS)
        options = () if choices or config.choices_column else option_columns(row)
        id_column = self._column(row, "id_column", ID_COLUMNS)
        return _Layout(problem, gold, reference, id_column, choices, options, solutions)

    def _column(
        self, row: Row, key: str, usual: tuple[str, ...] = (), taken: tuple[str | None, ...] = ()
    ) -> str | None:
        """The column that the setting `key` names, or else the one with a usual name."""
        named, setting = getattr(self._config, key), self._config.setting(key)
        if named == NO_COLUMN:
            return None
        if not named:
            used = {fold(column) for column in taken if column}
            return row.find([name for name in usual if fold(name) not in used], setting)
        column = row.find([named], setting)
        may_be_absent = self._layout is not None and key in ("gold_column", "choices_column")
        if column is None and not may_be_absent:
            raise row.error(f'{setting} names "{named}", which is no column. {row.listing()}')
        return column

    def _gold(self, row: Row, layout: _Layout) -> str | None:
        mark = self._config.decimal_mark
        gold = read_gold(row, row.get(layout.gold), mark) if layout.gold else None
        if gold is None and layout.reference:
            return solution_gold(row, row.get(layout.reference), mark)
        return gold

    def _problem(self, row: Row, layout: _Layout, gold: str | None) -> Problem:
        cell = row.get(layout.problem)
        messages = conversation(cell)
        text = messages[-1].content if messages else cell_text(cell)
        if not text:
            raise UsageError(f'no text in column "{layout.problem}"')
        if options := _options(row, layout):
            text = options.appended_to(text)
            gold = gold and options.letter(gold, self._config.choice_gold)
            messages = messages and (*messages[:-1], Message("user", text))
        size = sum(len(turn.content) for turn in messages) if messages else len(text)
        _refuse_over("the problem", size, MAX_PROBLEM_CHARACTERS)
        name = cell_text(row.get(layout.id)) if layout.id else ""
        _refuse_over("the id", len(name), MAX_ID_CHARACTERS)
        whole = to_json(row.values)
        _refuse_over("the row", len(whole), MAX_ROW_CHARACTERS)
        solutions: tuple[Solution, ...] = ()
        if layout.solutions:
            solutions = _solutions(row, layout.solutions, bool(self._config.steps_column))
        return Problem(name, text, gold, whole, messages, solutions)


def _refuse_over(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise UsageError(f"{what} has {size:,} characters, over the limit of {limit:,}")


def _options(row: Row, layout: _Layout) -> Options | None:
    if layout.choices:
        return read_options(row.get(layout.choices))
    return read_options([row.get(column) for column in layout.options]) if layout.options else None


def _solutions(row: Row, column: str, has_steps: bool) -> tuple[Solution, ...]:
    cell = row.get(column)
    if row.delimiter and _is_texts(spelled := nested(cell), has_steps):
        cell = spelled
    if not cell or (isinstance(cell, str) and not cell.strip()):
        raise UsageError(f'no solution in column "{column}"')
    if not has_steps and fold(column) == "steps" and isinstance(cell, list):
        raise UsageError(f"each step would count as a solution; set problems.steps_column={column}")
    if has_steps and _is_texts(cell, or_lists=True):
        lists = [cell] if isinstance(cell[0], str) else cell
        divided = [tuple(map(cell_text, steps)) for steps in lists]
        return tuple(Solution("\n\n".join(steps), steps) for steps in divided)
    if not has_steps and (isinstance(cell, str) or _is_texts(cell, or_lists=False)):
        return tuple(
            Solution(cell_text(text)) for text in ([cell] if isinstance(cell, str) else cell)
        )
    raise UsageError(
        f'column "{column}" has the wrong shape: problems.solutions_column takes a text or a list '
        "of texts, and problems.steps_column a list of steps or a list of such lists"
    )


def _is_texts(cell: Any, or_lists: bool) -> bool:
    if not isinstance(cell, list) or not cell:
        return False
    return all(isinstance(item, str) for item in cell) or (
        or_lists and all(_is_texts(item, or_lists=False) for item in cell)
    )
