"""Which column holds what."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from rollout.config.problems import NO_COLUMN, ProblemsConfig
from rollout.problems.choices import option_columns, wrong_answer_columns
from rollout.problems.conversation import is_conversation
from rollout.problems.row import Row, fold

_VERL_GOLD = "reward_model.ground_truth"
PROBLEM_COLUMNS = ("problem", "question", "prompt", "messages", "conversations", "conversation")
GOLD_COLUMNS = (
    *("answer", "gold", "gold_answer", "final_answer", "expected_answer", "correct_answer"),
    *("reference_answer", "answer_key", "ground_truth", "gt", "target", _VERL_GOLD),
)
ID_COLUMNS = ("id", "unique_id", "problem_id", "question_id", "uid", "uuid")
CHOICES_COLUMNS = ("choices", "options")

# These names have other uses too, so each counts only if none before it is there.
_OTHER_PROBLEM_COLUMNS = (
    *("problem_statement", "problem_text", "question_text", "question_content", "question_stem"),
    *("stem", "instruction", "query", "input", "sentence", "goal", "ctx", "content", "text"),
    "description",
)
_OTHER_GOLD_COLUMNS = ("answer_number", "answer_value")
_OTHER_CHOICES_COLUMNS = ("answer_choices", "answer_options", "endings")
_OPTION_GOLD_COLUMNS = (
    *("correct_option", "correct_choice", "correct_index", "answer_index", "answer_idx"),
    *("correct", "label", "cop"),
)
"""Without options, such a column is a verdict or a class."""
_SOLUTION_COLUMNS = ("solution", "ground_truth_solution", "reference_solution")

_BEFORE_COLUMNS = (
    *("background", "context", "passage", "article", "story", "paragraph", "scenario", "premise"),
    *("narrative", "body", "table_title", "table"),
)
_AFTER_COLUMNS = ("starter_code",)
_KNOWN_SHAPES = 1000


@dataclass(frozen=True)
class Layout:
    problems: tuple[str, ...]
    """Columns that must all hold the same problem. None is needed under `problems.template`."""
    before: tuple[str, ...]
    """What the question is about, such as a passage."""
    after: tuple[str, ...]
    system: str | None
    golds: tuple[str, ...]
    """Columns that must agree, where more than one is filled."""
    reference: str | None
    """A worked solution, which gives the gold where no gold column does."""
    id: str | None
    choices: str | None
    options: tuple[str, ...]
    """A column for each option."""
    is_first_right: bool
    """The first of `options` is the right answer, as in GPQA, so they need shuffling."""
    solutions: str | None

    @cached_property
    def secret(self) -> tuple[str, ...]:
        """The columns that tell the gold."""
        options = self.options if self.is_first_right else ()
        return _present(*self.golds, self.reference, *options)

    @cached_property
    def used(self) -> tuple[str, ...]:
        others = _present(self.system, self.id, self.choices, self.solutions)
        return (*self.problems, *self.before, *self.after, *self.options, *self.secret, *others)


class Layouts:
    """Finds a layout once for all the rows that have the same columns, filled alike."""

    def __init__(self, config: ProblemsConfig) -> None:
        self._config = config
        self._known: dict[tuple[object, ...], Layout] = {}

    def of(self, row: Row, is_first: bool) -> Layout:
        """Only the first row of an input must have the gold and choices columns that are named."""
        shape = (*row.values, *map(_kind, row.values.values()))
        if shape not in self._known:
            if len(self._known) >= _KNOWN_SHAPES:
                self._known.clear()
            self._known[shape] = _find_layout(row, self._config, is_first)
        return self._known[shape]


def _kind(cell: object) -> object:
    if isinstance(cell, dict):
        return tuple(cell)
    return None if cell is None or cell == "" else type(cell)


def _find_layout(row: Row, config: ProblemsConfig, is_first: bool) -> Layout:
    def named(key: str, may_be_absent: bool = False) -> str | None:
        name, setting = getattr(config, key), config.setting(key)
        if name in (None, "", NO_COLUMN):
            return None
        column = row.find([name], setting)
        if column is None and not may_be_absent:
            raise row.error(f'{setting} names "{name}", which is no column. {row.listing()}')
        return column

    problems = _present(named("problem_column")) or problem_columns(row)
    problems = tuple(_stem(row, column) for column in problems)
    solutions = named("steps_column") or named("solutions_column")
    taken = _present(*problems, solutions)

    choices, options, wrong = named("choices_column", not is_first), _present(), _present()
    if not config.choices_column:
        choices = _choices_column(row, problems, config.setting("choices_column"))
        wrong = () if choices else wrong_answer_columns(row)
        options = () if choices or wrong else option_columns(row)

    gold = named("gold_column", not is_first)
    golds, reference = _present(gold), None
    if gold and fold(gold) == "solution":
        golds, reference = (), gold
    elif not config.gold_column:
        golds = _gold_columns(row, taken, has_options=bool(choices or options))
        reference = _first(row, _SOLUTION_COLUMNS, taken)
    if wrong and (right := _first(row, ("correct_answer", *golds))):
        options = (right, *wrong)

    id_column = named("id_column")
    if not config.id_column:
        id_column = row.find(ID_COLUMNS, config.setting("id_column"))
    taken = _present(*taken, *golds, reference, id_column, choices)
    has_input = any(fold(column) == "instruction" for column in problems)
    return Layout(
        problems=problems,
        before=_matching(row, _BEFORE_COLUMNS, taken),
        after=_matching(row, ("input", *_AFTER_COLUMNS) if has_input else _AFTER_COLUMNS, taken),
        system=_first(row, ("system", "system_prompt"), taken),
        golds=golds,
        reference=reference,
        id=id_column,
        choices=choices,
        options=options,
        is_first_right=bool(wrong and options),
        solutions=solutions,
    )


def problem_columns(row: Row) -> tuple[str, ...]:
    """The columns whose names say that they hold the problem, with plain text first."""
    if _is_verl(row):
        return ("prompt",)
    found = _matching(row, PROBLEM_COLUMNS) or _present(_first(row, _OTHER_PROBLEM_COLUMNS))
    return tuple(sorted(found, key=lambda column: is_conversation(row.get(column))))


def _is_verl(row: Row) -> bool:
    """verl fixes its own columns, and converters leave the source's beside them."""
    return "prompt" in row.values and row.get(_VERL_GOLD) is not None


def _stem(row: Row, column: str) -> str:
    """ARC and its kin put the question's text and its options in one object."""
    return _first(row, (f"{column}.stem", f"{column}.text")) or column


def _choices_column(row: Row, problems: tuple[str, ...], setting: str) -> str | None:
    objects = [column.rpartition(".")[0] for column in problems if "." in column]
    inner = [f"{name}.{key}" for name in objects for key in CHOICES_COLUMNS]
    return row.find([*CHOICES_COLUMNS, *inner], setting) or _first(row, _OTHER_CHOICES_COLUMNS)


def _gold_columns(row: Row, taken: tuple[str, ...], has_options: bool) -> tuple[str, ...]:
    if _is_verl(row):
        return (_VERL_GOLD,)
    others = (*_OTHER_GOLD_COLUMNS, *(_OPTION_GOLD_COLUMNS if has_options else ()))
    usual = _matching(row, GOLD_COLUMNS, taken)
    if any(row.get(column) not in (None, "") for column in usual):
        return usual
    return (*usual, *_present(_first(row, others, taken)))


def _matching(row: Row, names: Iterable[str], taken: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The columns with `names`, however spelled, in the order of the names."""
    found = (column for name in names for column in row.spellings(name))
    return tuple(column for column in found if column not in taken)


def _first(row: Row, names: Iterable[str], taken: tuple[str, ...] = ()) -> str | None:
    return next(iter(_matching(row, names, taken)), None)


def _present(*columns: str | None) -> tuple[str, ...]:
    return tuple(column for column in columns if column)
