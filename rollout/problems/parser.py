"""The problem that a row makes."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from rollout.config.problems import ProblemsConfig
from rollout.core.messages import Message
from rollout.core.problem import Problem, Solution
from rollout.errors import UsageError
from rollout.problems.choices import Options, read_options
from rollout.problems.code_tests import usable_tests, with_call_shown
from rollout.problems.conversation import conversation, is_conversation, is_transcript
from rollout.problems.fields import as_text, field_text, refuse_shown_gold
from rollout.problems.gold import FAILED_FORMULA, is_placeholder, row_gold
from rollout.problems.ids import content_id
from rollout.problems.layout import PROBLEM_COLUMNS, Layout, Layouts
from rollout.problems.numbering import Numbering
from rollout.problems.row import Row
from rollout.problems.solutions import read_solutions
from rollout.problems.unused import refuse_unused
from rollout.problems.values import MISSING, cell_text, is_within, to_json
from rollout.prompts import fields_of, fill

MAX_PROBLEM_CHARACTERS = 1_000_000
MAX_ROW_CHARACTERS = 16_000_000
MAX_ID_CHARACTERS = 1_000

Turns = tuple[Message, ...]


class RowParser:
    """Turns rows into problems. Rows of JSON need not all have the same keys.

    `seed` is that of the run which will ask the problems, and `in_prompts` the columns that its
    prompts show. With no seed they were asked elsewhere, so options whose order is unknown are
    left out, and so is any column with no role.
    """

    def __init__(
        self, config: ProblemsConfig, seed: int | None = None, in_prompts: Collection[str] = ()
    ) -> None:
        self._config = config
        self._seed = seed
        self._in_prompts = in_prompts
        self._fields = fields_of(config.template or "")
        self._layouts = Layouts(config)
        self._is_first = True
        self.begin_file(tuple)

    def begin_file(self, rows: Callable[[], Iterable[Row]]) -> None:
        """`rows` reads the whole file anew, should a gold need that to be understood."""
        self._numbering = Numbering(self._config.choice_gold, partial(self._option_golds, rows))

    def parse(self, row: Row) -> Problem:
        """The problem in `row`. Its id may be that of an earlier row."""
        layout = self._layout(row)
        gold = row_gold(row, layout, self._config)
        try:
            problem = self._problem(row, layout, gold)
        except UsageError as error:
            raise row.error(str(error)) from error
        except RecursionError as error:
            raise row.error("the row is nested too deeply") from error
        return problem if problem.id else replace(problem, id=content_id(problem))

    def _layout(self, row: Row) -> Layout:
        layout = self._layouts.of(row, self._is_first)
        self._is_first = False
        if not layout.problems and not self._config.template:
            title = "; the first row must name the columns, with no title above it"
            raise row.error(
                f"no column is named {', '.join(PROBLEM_COLUMNS)}; name the one that holds the "
                f"problem with {self._config.setting('problem_column')}"
                f"{title if row.delimiter else ''}. {row.listing()}"
            )
        return layout

    def _problem(self, row: Row, layout: Layout, gold: str | None) -> Problem:
        if row.delimiter:
            _refuse_spreadsheet_debris(row, layout)
        if self._config.template:
            text, earlier = self._from_template(row, layout, gold)
        else:
            text, earlier = self._from_columns(row, layout)
            if gold and self._seed is not None and not self._config.problem_column:
                refuse_shown_gold(row, layout, gold)
        if options := _options(row, layout):
            if not layout.is_first_right:
                text = options.appended_to(text)
                if gold and (options.readings(gold) or not is_placeholder(gold)):
                    gold = self._numbering.letters(options, gold)
            elif self._seed is not None:
                options, letter = options.shuffled(f"{self._seed} {text}")
                text, gold = options.appended_to(text), gold and letter
        if gold and is_placeholder(gold):
            gold = None
        if self._config.show_call and self._seed is not None and (tests := usable_tests(row)):
            text = with_call_shown(text, tests)

        shown = "\n".join([*(turn.content for turn in earlier or ()), text])
        _refuse_over("the problem", len(shown), MAX_PROBLEM_CHARACTERS)
        name = cell_text(row.get(layout.id)) if layout.id else ""
        _refuse_over("the id", len(name), MAX_ID_CHARACTERS)
        whole = to_json(row.values)
        _refuse_over("the row", len(whole), MAX_ROW_CHARACTERS)
        if self._seed is not None and not self._config.template:
            refuse_unused(row, layout, shown, self._in_prompts)
        solutions: tuple[Solution, ...] = ()
        if layout.solutions:
            solutions = read_solutions(row, layout.solutions, bool(self._config.steps_column))
        messages = None if earlier is None else (*earlier, Message("user", text))
        return Problem(name, text, gold, whole, messages, solutions)

    def _from_columns(self, row: Row, layout: Layout) -> tuple[str, Turns | None]:
        """The problem's text and, if it ends a conversation, the turns before it."""
        question, earlier = self._question(row, layout)
        shown = "\n".join([*(turn.content for turn in earlier or ()), question])
        before, after = _parts(row, layout.before, shown), _parts(row, layout.after, shown)
        return "\n\n".join([*before, question, *after]), earlier

    def _question(self, row: Row, layout: Layout) -> tuple[str, Turns | None]:
        asked = [(column, *_asked(row, layout, column)) for column in layout.problems]
        asked = [entry for entry in asked if entry[1]]
        if not asked:
            raise UsageError(f'no text in column "{layout.problems[0]}"')
        (column, text, earlier), *copies = asked
        for other, copy, turns in copies:
            # The record of a chat that solved the problem has its own instructions around it.
            if earlier is None and is_transcript(row.get(other)) and text in copy:
                continue
            if copy.split() != text.split() or (earlier and turns != earlier):
                raise UsageError(
                    f'columns "{column}", "{other}" hold different problems; choose one with '
                    f"{self._config.setting('problem_column')}, or join them with problems.template"
                )
            earlier = turns or earlier
        return text, earlier

    def _from_template(
        self, row: Row, layout: Layout, gold: str | None
    ) -> tuple[str, Turns | None]:
        values, earlier = {}, None
        for name in self._fields:
            try:
                values[name] = field_text(row, layout, gold, name)
            except UsageError as error:
                raise UsageError(f"problems.template: {error}") from error
            column = row.spellings(name)[0]
            if column == layout.choices and (options := _options(row, layout)):
                values[name] = options.lines()
            elif is_conversation(row.get(column)):
                _, earlier = _asked(row, layout, column)
        if not any(values.values()):
            raise UsageError("no text in any column of problems.template")
        return fill(self._config.template or "", **values).strip(), earlier

    def _option_golds(self, rows: Callable[[], Iterable[Row]]) -> Iterator[tuple[Options, str]]:
        """A fault is reported in its turn, or never if it is beyond `problems.limit`."""
        with suppress(UsageError):
            for row in rows():
                with suppress(UsageError):
                    layout = self._layout(row)
                    options, gold = _options(row, layout), row_gold(row, layout, self._config)
                    if options and gold and not layout.is_first_right:
                        yield options, gold


def _asked(row: Row, layout: Layout, column: str) -> tuple[str, Turns | None]:
    turns = conversation(row.get(column))
    if not turns:
        return cell_text(row.get(column)), None
    system = cell_text(row.get(layout.system)) if layout.system else ""
    if system and turns[0].role != "system":
        turns = (Message("system", system), *turns)
    return turns[-1].content, turns[:-1]


def _parts(row: Row, columns: tuple[str, ...], shown: str) -> list[str]:
    """The texts of the columns, less those that are empty or are shown already."""
    parts: list[str] = []
    for column in columns:
        part = as_text(row.get(column))
        if part not in MISSING and part not in parts and not is_within(part, shown):
            parts.append(part)
    return parts


def _options(row: Row, layout: Layout) -> Options | None:
    if layout.choices:
        return read_options(row.get(layout.choices))
    cells = [row.get(column) for column in layout.options]
    if layout.is_first_right:
        if not cell_text(cells[0]):
            raise UsageError(f'no text in column "{layout.options[0]}"')
        listed = (cell if isinstance(cell, list) else [cell] for cell in cells)
        cells = [option for options in listed for option in options if cell_text(option)]
    return read_options(cells) if cells else None


def _refuse_spreadsheet_debris(row: Row, layout: Layout) -> None:
    for column in (*layout.problems, *layout.before, *layout.options):
        cell = str(row.get(column)).strip()
        if FAILED_FORMULA.fullmatch(cell):
            raise UsageError(
                f'"{column}" holds {cell}, from a failed formula; format the column as text and '
                "enter it again"
            )
        if column in layout.problems and cell.lower().rstrip(":") in ("total", "grand total"):
            raise UsageError("this is a row of totals, and no problem; remove it")


def _refuse_over(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise UsageError(f"{what} has {size:,} characters, over the limit of {limit:,}")
