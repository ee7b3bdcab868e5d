"""Samples made elsewhere: a row for each problem, with a list of completions."""

import logging
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from rollout.base.hashing import hash63
from rollout.config.problems import NO_COLUMN, ProblemsConfig
from rollout.config.verifier import VerifierConfig
from rollout.core.finish_reasons import FAILURES, FINISH_REASONS, Ending
from rollout.core.problem import Problem
from rollout.core.reasoning import dissect
from rollout.core.replies import concludes
from rollout.core.sample import END_UNKNOWN, NO_REPLY, Sample
from rollout.core.steps import StepRule
from rollout.errors import UsageError
from rollout.problems.ids import IdRegister
from rollout.problems.parser import RowParser
from rollout.problems.rows import Row, read_rows
from rollout.problems.values import cell_text, nested
from rollout.store.imported_scores import ScoreRange
from rollout.store.schema import Record
from rollout.verifiers.aggregation import aggregate, probability

log = logging.getLogger("rollout")

T = TypeVar("T")

_MAX_TOKENS = 10**9
_LOWEST_TOKEN_LIMIT = 64
_LIST_OF_TEXTS = re.compile(r"""\[\s*(["']|null|None)""")


class Columns(NamedTuple):
    """The names of the lists in a row. None stands for the usual name, if the file has it."""

    completions: str | None = None
    scores: str | None = None
    completion_tokens: str | None = None
    finish_reasons: str | None = None


@dataclass(frozen=True)
class Declared:
    """What the user says of the file, where its values leave room for doubt."""

    missing_scores: tuple[float, ...] = ()
    """Numbers that stand for no score."""
    logits: bool = False
    all_finished: bool = False
    """No text without a finish reason was cut off."""


@dataclass(frozen=True)
class _Completion:
    """Its `repr` goes into the hash by which a stored import knows its file."""

    text: str
    scores: tuple[float, ...] | None
    tokens: int | None
    cut_off: bool | None
    failed: bool = field(repr=False)


class _Entry(NamedTuple):
    row: Row
    problem: Problem
    completions: list[_Completion]


@dataclass
class Survey:
    """What only the whole file can tell."""

    content: int = 0
    """A hash of all that is imported, whatever the order of the rows."""
    most: int = 0
    """The most completions that a row has."""
    scored: bool = False
    per_step: bool = False
    raw: bool = False
    """All scores are logits, and none is a probability."""
    token_limit: int | None = None
    """The largest count of tokens, if it may be the limit at which texts were cut off."""


@dataclass(frozen=True)
class SampleFile:
    path: str
    columns: Columns
    problems: ProblemsConfig
    steps: StepRule
    searched: bool
    """The file lacks the branches that a search pruned, so a length is not a cost."""
    declared: Declared

    def survey(self, equal_counts: bool) -> Survey:
        """Read and check the whole file."""
        survey, first = Survey(), None
        total = copies = ungraded = 0
        scale, lengths = ScoreRange(), set[int]()
        for row, problem, completions in self._entries():
            first = first or row.where
            if equal_counts and survey.most not in (0, len(completions)):
                raise row.error(
                    f"has {len(completions):,} completions, and {first} has {survey.most:,}; give "
                    "every problem the same number, with an empty text for a sample that failed"
                )
            survey.most = max(survey.most, len(completions))
            survey.content ^= hash63(repr((problem.id, problem.content_hash, completions)))
            for scores in filter(None, (completion.scores for completion in completions)):
                survey.scored = True
                survey.per_step |= len(scores) > 1
                scale.add(scores, row.where)
            lengths.update(completion.tokens for completion in completions if completion.tokens)
            total += 1
            if problem.id.endswith("#2"):
                copies += 1
            if problem.gold is None and self.problems.gold_column != NO_COLUMN:
                ungraded += 1
        if not total:
            raise UsageError(f"{self.path}: holds no problems")
        survey.raw = survey.scored and (self.declared.logits or scale.holds_logits())
        if survey.raw and not scale.is_exceeded:  # The same numbers are then other scores.
            survey.content ^= hash63("logits")
        if len(lengths) > 1 and max(lengths) >= _LOWEST_TOKEN_LIMIT:
            survey.token_limit = max(lengths)
        if copies:
            log.warning("%d problems stand in several rows; each row counts as a problem", copies)
        if ungraded:
            log.warning("%d of %d problems have no gold", ungraded, total)
        return survey

    def records(self, survey: Survey, verifier: VerifierConfig | None) -> Iterator[Record]:
        """Each problem with its samples, which are yet to be grouped and graded."""
        for row, problem, completions in self._entries():
            samples = [self._sample(*numbered) for numbered in enumerate(completions)]
            for sample, completion in zip(samples, completions, strict=True):
                sample.prompt = problem.messages
                sample.notes = _notes(sample, completion, survey)
                if verifier and completion.scores:
                    scores = completion.scores
                    scores = tuple(map(probability if survey.raw else _clamped, scores))
                    if verifier.level == "step":
                        scores = self._of_steps(row, sample, completion.text, scores)
                        sample.step_scores = scores
                    if scores:
                        sample.score = aggregate(verifier.aggregate or "last", scores)
                if verifier:
                    sample.score_status = "missing" if sample.score is None else "scored"
            yield Record(problem, samples)

    def _entries(self) -> Iterator[_Entry]:
        parser, ids = RowParser(self.problems), IdRegister()
        parser.begin_file(lambda: read_rows(self.path))
        first: tuple[str, Columns] | None = None
        for row in read_rows(self.path):
            found = Columns(*(self._find(row, role) for role in Columns._fields))
            first = first or (row.where, found)
            for here, there in zip(found, first[1], strict=True):
                if bool(here) != bool(there):
                    lacks, has = (first[0], "this row") if here else ("this row", first[0])
                    raise row.error(f'{has} has the column "{here or there}", and {lacks} does not')
            # The rest of the row is stored with every sample, so the lists must stay out of it.
            rest = replace(row, values=_without(row.values, set(filter(None, found))))
            problem = parser.parse(rest)
            problem = replace(problem, id=ids.claim(problem, row))
            yield _Entry(row, problem, _completions(row, found, self.declared))

    def _find(self, row: Row, role: str) -> str | None:
        named, option = getattr(self.columns, role), f"--{role.replace('_', '-')}"
        if named == NO_COLUMN and role != "completions":
            return None
        column = row.find([named or role], option)
        if column is None and (named or role == "completions"):
            raise row.error(
                f'no column is named "{named or role}"; name the list of '
                f"{role.replace('_', ' ')} with {option}. {row.listing()}"
            )
        return column

    def _sample(self, index: int, completion: _Completion) -> Sample:
        text = cell_text(completion.text)
        sample = Sample((index,), origin="imported", candidate=True, prompt_tokens=None)
        (sample.reasoning, sample.text), sample.markup = dissect(text)
        sample.steps = tuple(step.text for step in self.steps.split(text))
        sample.finish_reason = "length" if completion.cut_off else "stop"
        # Some tools write 0 for a count that they did not take.
        tokens = None if text and not completion.tokens else completion.tokens
        sample.length_tokens, sample.generated_tokens = tokens, None if self.searched else tokens
        return sample

    def _of_steps(
        self, row: Row, sample: Sample, text: str, scores: tuple[float, ...]
    ) -> tuple[float, ...]:
        """One score for each step. A plain split also scores blank pieces, which are no steps."""
        pieces = text.replace("\r\n", "\n").split(self.steps.separator)
        if len(scores) == len(pieces) != len(sample.steps):
            scores = tuple(s for s, piece in zip(scores, pieces, strict=True) if piece.strip())
        if len(scores) != len(sample.steps):
            raise row.error(
                f"completion {sample.position[0] + 1} has {len(sample.steps)} step(s) and "
                f"{len(scores)} score(s); set steps.separator to what divided the steps, or "
                "verifier.level=solution to keep only each solution's overall score"
            )
        return scores


def _without(values: dict[str, Any], columns: set[str]) -> dict[str, Any]:
    """`values` less the `columns`, in which a dot leads into a nested object."""
    kept = {}
    for key, value in values.items():
        if key not in columns:
            inner = {name.removeprefix(f"{key}.") for name in columns if name.startswith(f"{key}.")}
            kept[key] = _without(value, inner) if inner and isinstance(value, dict) else value
    return kept


def _notes(sample: Sample, completion: _Completion, survey: Survey) -> tuple[str, ...]:
    if completion.failed:
        return (NO_REPLY,)
    if completion.cut_off is None:
        at_limit = survey.token_limit is not None and completion.tokens == survey.token_limit
        if at_limit or not concludes(sample.text):
            return (END_UNKNOWN,)
    return ()


def _clamped(score: float) -> float:
    """Rounding may have taken a probability just past an end."""
    return min(max(score, 0.0), 1.0)


def _completions(row: Row, columns: Columns, declared: Declared) -> list[_Completion]:
    assert columns.completions
    texts = _items(row, columns.completions, _text)
    if not texts:
        raise row.error(f'no completions in column "{columns.completions}"')

    def beside(column: str | None, read: Callable[[Any], T]) -> list[T | None]:
        items = _items(row, column, read) if column else []
        if len(items) != len(texts) and any(item is not None for item in items):
            raise row.error(
                f'column "{column}" has {len(items):,} value(s) for {len(texts):,} completion(s); '
                "give one for each, with null where it is not known"
            )
        return [*items] if len(items) == len(texts) else [None] * len(texts)

    scores = beside(columns.scores, lambda value: _scores(value, declared.missing_scores))
    tokens = beside(columns.completion_tokens, _count)
    endings = beside(columns.finish_reasons, _ending)
    if declared.all_finished:
        endings = [ending or "finished" for ending in endings]
    cut_off = [None if ending is None else ending != "finished" for ending in endings]
    failed = [ending in FAILURES for ending in endings]
    return list(map(_Completion, texts, scores, tokens, cut_off, failed))


def _items(row: Row, column: str, read: Callable[[Any], T]) -> list[T]:
    """The list in a cell. A single value is a list of one."""
    cell = row.get(column)
    if isinstance(cell, str):
        cell = nested(cell.strip()) if cell.strip() else None
        if isinstance(cell, str) and _LIST_OF_TEXTS.match(cell):
            raise row.error(f'the list in column "{column}" is cut short or is not valid JSON')
    if cell is None:
        return []
    items = []
    for place, value in enumerate(cell if isinstance(cell, list) else [cell]):
        try:
            items.append(read(value))
        except UsageError as error:
            shown = ascii(value)[:60]
            raise row.error(f'value {place + 1} of "{column}" is {shown}; {error}') from None
    return items


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise UsageError("a completion is a text")
    return value if isinstance(value, str) else cell_text(value)


def _number(value: Any, wanted: str) -> float | None:
    try:
        number = math.nan if value is None or value == "" else float(value)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(wanted) from None
    if isinstance(value, bool) or math.isinf(number):
        raise UsageError(wanted)
    return None if math.isnan(number) else number


def _scores(value: Any, missing: tuple[float, ...]) -> tuple[float, ...] | None:
    wanted = "a score is a verifier's finite number, or a list with one for each step"
    numbers = [_number(item, wanted) for item in (value if isinstance(value, list) else [value])]
    if any(number in missing for number in numbers):
        return None
    known = tuple(number for number in numbers if number is not None)
    if known and len(known) < len(numbers):
        raise UsageError("give a score for every step or for none")
    return known or None


def _count(value: Any) -> int | None:
    wanted = f"a count of tokens is a whole number from 0 to {_MAX_TOKENS:,}"
    number = _number(value, wanted)
    if number is None or number == -1:
        return None
    if not (number.is_integer() and 0 <= number <= _MAX_TOKENS):
        raise UsageError(wanted)
    if isinstance(value, str) and "." in value:  # 1.000 may be a thousand.
        raise UsageError(wanted)
    return int(number)


def _ending(value: Any) -> Ending | None:
    reason = cell_text(value).lower()
    if not reason:
        return None
    if reason not in FINISH_REASONS:
        raise UsageError(f"a finish reason is one of {', '.join(FINISH_REASONS)}")
    return FINISH_REASONS[reason]
