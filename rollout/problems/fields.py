"""Columns as the fields of `problems.template` and of prompts. None may tell the gold."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rollout.config.problems import ProblemsConfig
from rollout.core.problem import Problem
from rollout.errors import UsageError
from rollout.problems.conversation import conversation, is_conversation
from rollout.problems.gold import marked_answer
from rollout.problems.layout import Layout, Layouts
from rollout.problems.row import Row, fold
from rollout.problems.values import cell_text, gold_text, parse_float

_STATED = re.compile(r"(?i)\banswer(?: is:?|:) *(\S+?)\.?$")


def field_text(row: Row, layout: Layout, gold: str | None, name: str) -> str:
    """What `{{ name }}` stands for."""
    column = next(iter(row.spellings(name)), None)
    if column is None:
        raise UsageError(f"{{{{ {name} }}}} names no column. {row.listing()}")
    text = as_text(row.get(column))
    tells_gold = any(_overlap(column, secret) for secret in layout.secret)
    if not tells_gold and gold is not None and column not in layout.problems:
        tells_gold = gold_text(marked_answer(text)) == gold
    if tells_gold:
        raise UsageError(f"{{{{ {name} }}}} would show the model the gold; leave it out")
    return text


def refuse_shown_gold(row: Row, layout: Layout, gold: str) -> None:
    """A column with a vague name, such as `text` or `context`, may hold the solution too."""
    vague = [column for column in layout.problems if fold(column) in ("text", "content")]
    for column in (*vague, *layout.before):
        text = as_text(row.get(column))
        stated = _STATED.search(text[-200:])
        if gold_text(stated[1] if stated else marked_answer(text)) == gold:
            raise UsageError(
                f'the column "{column}" would show the model the gold; remove the solution from '
                "it, or name the columns to show in problems.template"
            )


def as_text(cell: Any) -> str:
    """A conversation gives its question, a list one item on each line, and a table its rows."""
    if is_conversation(cell) and (turns := conversation(cell)):
        return turns[-1].content
    if isinstance(cell, list):
        rows = (item if isinstance(item, list) else [item] for item in cell)
        return "\n".join(" | ".join(map(cell_text, items)) for items in rows)
    return cell_text(cell)


class PromptColumns:
    def __init__(self, fields: Mapping[str, bool], config: ProblemsConfig) -> None:
        """`fields` is as `prompt_columns` gives it."""
        self._fields = fields
        self._layouts = Layouts(config)

    def added_to(self, problem: Problem) -> Problem:
        if not self._fields:
            return problem
        row = Row(json.loads(problem.row, parse_float=parse_float), f'problem "{problem.id}"')
        layout = self._layouts.of(row, is_first=False)
        columns = []
        for name, is_certain in self._fields.items():
            try:
                columns.append((name, field_text(row, layout, problem.gold, name)))
            except UsageError as error:
                if is_certain:
                    raise row.error(f"in a prompt, {error}") from error
        return replace(problem, columns=tuple(columns))


def _overlap(one: str, other: str) -> bool:
    """Whether the two are one column, or one is inside the other."""
    one, other = f"{fold(one)}.", f"{fold(other)}."
    return one.startswith(other) or other.startswith(one)
