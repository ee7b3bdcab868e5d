"""Notices a column that looks like part of the problem, and that the model would not get."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import takewhile
from typing import Any

from rollout.errors import UsageError
from rollout.problems.gold import marked_answer
from rollout.problems.layout import Layout
from rollout.problems.row import Row, fold
from rollout.problems.values import MISSING, cell_text, is_within

_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
_PART = re.compile(
    r"""(
        background | body | context | passage | article | story | paragraph | scenario | situation
        | premise | hypothesis | statement | sentence | document | excerpt | dialog(ue)? | evidence
        | setup | preamble | given | condition | constraint | assumption | fact | rule | description
        | table | schema | hint | instruction | input | query | stem | subquestion | text | prefix
        | choice | option | alternative | distractor | ending
    )s?""",
    re.VERBOSE,
)
_PICTURE = re.compile(r"(image|img|picture|figure|diagram|photo|audio|video)s?")
_FORM = frozenset({"text", "str", "string", "list", "html", "content", "path", "url", "file"})
"""Last words that say how a part is given, as in `passage_text`."""
_ELSEWHERE = frozenset(
    {"solution", "rationale", "explanation", "reasoning", "response", "output", "generated"}
    | {"model", "original", "answer", "gold", "correct", "has", "is", "num", "test", "target"}
    | {"untranslated"}
)
"""Words that place a column with the solution, or among the notes on a problem."""
_NOTES = frozenset(
    {"question", "problem", "prompt", "system", "source", "license", "title", "canary", "metadata"}
    | {"note", "comment", "cot", "code", "analysis", "attempt", "proof"}
    | {"completion", "generation", "prediction", "chosen", "rejected", "thinking", "feedback"}
    | {"support", "equation", "formula", "id", "topic", "domain", "subject", "category"}
)
"""Words for prose that is no part of the problem, wherever its column stands."""
_NAMED_PARTS = frozenset({"targetscores", "mc1targets", "incorrectanswers", "wronganswers"})
_POINTED_AT = re.compile(r"\b(?:following|according to the) (\w+)|\b(\w+) (?:above|below)\b")
_SHORTEST_PROSE = 40


def refuse_unused(row: Row, layout: Layout, text: str, in_prompts: Collection[str]) -> None:
    """`text` is all that the problem shows, and `in_prompts` the columns that prompts add."""
    for column, cell in _spare(row, layout):
        if not looks_like_part(column) and not _reads_as_part(row, layout, column, text):
            continue
        if fold(column) == "inputs" and row.spellings("outputs"):  # The tests of a program.
            continue
        if fold(column) == "inputfile" and row.spellings("output_file"):
            continue
        if fold(column) in map(fold, in_prompts) or not _adds_to(text, column, cell):
            continue
        kept = [name for name in (*layout.before, *layout.problems[:1]) if row.get(name)]
        fields = " ".join(f"{{{{ {name} }}}}" for name in kept)
        without = f"problems.template='{fields}'"
        if _PICTURE.fullmatch(_head(column)):
            raise UsageError(
                f'the problem comes with something in "{column}", and models get only text; '
                f"remove such rows, or to ask them without it, set {without}"
            )
        raise UsageError(
            f'the column "{column}" looks like part of the problem, and the model would not get '
            f"it; to include it, set problems.template='{{{{ {column} }}}} {fields}', or to leave "
            f"it out, {without}"
        )


def _spare(row: Row, layout: Layout) -> Iterator[tuple[str, Any]]:
    """The columns with no role, and what else is in the object that holds the problem."""
    used = layout.used
    for column, cell in row.values.items():
        if isinstance(cell, dict) and layout.problems[0].startswith(f"{column}."):
            inner = ((f"{column}.{key}", value) for key, value in cell.items())
            yield from (pair for pair in inner if pair[0] not in used)
        elif column not in used:
            yield column, cell


def _words(column: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(column.rpartition(".")[2])]


def _head(column: str) -> str:
    """The word that says what a column holds: `passage` in `reading_passage_text_2`."""
    *earlier, last = _words(column) or [""]
    if last in _FORM and earlier and earlier[-1] not in ("pre", "post"):
        return earlier[-1]
    return last


@lru_cache(maxsize=4096)
def looks_like_part(column: str) -> bool:
    if fold(column) in _NAMED_PARTS:
        return True
    head = _head(column)
    is_part = _PART.fullmatch(head) or _PICTURE.fullmatch(head)
    return bool(is_part) and _ELSEWHERE.isdisjoint(_words(column))


def _reads_as_part(row: Row, layout: Layout, column: str, text: str) -> bool:
    """Whether prose under any name leads up to the question, or is "the report below" in it."""
    cell = row.get(column)
    if not isinstance(cell, str) or len(cell) < _SHORTEST_PROSE or _is_note(column):
        return False
    if any(column.lower() in words for words in _POINTED_AT.findall(text.lower())):
        return True
    before_question = takewhile(lambda name: name not in layout.problems, row.values)
    is_leading = layout.problems[0] in row.values and column in before_question
    return is_leading and cell.count(" ") >= 7 and text not in cell and not marked_answer(cell)


@lru_cache(maxsize=4096)
def _is_note(column: str) -> bool:
    words = {form for word in _words(column) for form in (word, word.removesuffix("s"))}
    return not words.isdisjoint(_ELSEWHERE | _NOTES)


def _adds_to(text: str, column: str, cell: Any) -> bool:
    if isinstance(cell, dict):
        cell = [*cell] if fold(column) == "targetscores" else list(cell.values())
    if isinstance(cell, list):
        return any(_adds_to(text, column, item) for item in cell)
    if not isinstance(cell, str | bytes):
        return False
    part = cell_text(cell)
    if part in MISSING or re.fullmatch(r"(?i)[\d.,]*|true|false|none|\[\]", part):
        return False
    # Such a column often holds the problem again, laid out for training.
    is_copy = _head(column) in ("text", "input", "query") and text in part
    return not is_copy and not is_within(part, text)
