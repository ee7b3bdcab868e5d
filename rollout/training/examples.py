"""Training files as examples, in TRL's columns. docs/training.md lists them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rollout.config.build import build
from rollout.core.messages import Message
from rollout.core.steps import StepRule
from rollout.errors import suggest
from rollout.problems.row import Row
from rollout.problems.values import clean, nested

Prompt = tuple[Message, ...] | str
"""A string is the model's exact input."""

_ROLES = {"system", "developer", "user", "assistant", "tool"}
_TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_LACKING = {
    "soft": "; label the run with strategy.labels=soft",
    "advantage": "; label the run with strategy.advantages=true",
}


@dataclass(frozen=True)
class TrainedTurn:
    prompt: Prompt
    completion: str
    weight: float = 1.0
    template: str | None = None
    """Which chat template an export rendered the prompt with."""

    @property
    def problem(self) -> str:
        return self.prompt if isinstance(self.prompt, str) else "\n".join(c for _, c in self.prompt)


@dataclass(frozen=True)
class LabelledSteps:
    problem: str
    steps: tuple[str, ...]
    targets: tuple[float | None, ...]
    """One for each step, from 0 to 1. None gives no loss."""
    weight: float = 1.0


Example = TrainedTurn | LabelledSteps


def kind_of(row: Row) -> str:
    def has(*names: str) -> bool:
        return all(row.find([name], "one column") for name in names)

    if has("completions", "labels") or is_prm800k(row):
        return "prm"
    if has("label") and (has("completion") or has("steps")) and not has("final_answer_correct"):
        return "orm"
    if has("prompt", "completion") or has("messages"):
        return "generator"
    raise row.error(
        "these are not training rows; export a run as sft, revision or rise for a generator, as "
        f"unpaired for an ORM, or as stepwise for a PRM. {row.listing()}"
    )


def is_prm800k(row: Row) -> bool:
    return isinstance(row.get("question"), dict) and isinstance(row.get("label"), dict)


def read_turn(row: Row) -> Iterator[TrainedTurn]:
    if _cell(row, "completion") is None and _cell(row, "messages") is not None:
        *before, last = _messages(row, "messages")
        prompt: Prompt = tuple(before)
        completion = _reply(row, "messages", (last,))
    else:
        prompt, completion = _prompt(row), _completion(row)
    if not isinstance(prompt, str) and (not prompt or prompt[-1].role == "assistant"):
        raise row.error("the prompt must end with the turn that the assistant replies to")
    yield TrainedTurn(prompt, completion, _weight(row), _cell(row, "template"))


def read_outcome(row: Row) -> Iterator[LabelledSteps]:
    """The label stands for every step."""
    label = float(_truth(row, "label", _cell(row, "label")))
    if _cell(row, "steps") is not None:
        steps = _steps(row, "steps")
    else:
        steps = tuple(step.text for step in StepRule().split(_completion(row)))
    if not steps:
        raise row.error("the completion has no response after its reasoning")
    yield LabelledSteps(_problem(row), steps, (label,) * len(steps), _weight(row))


def read_steps(row: Row, labels: str) -> Iterator[LabelledSteps]:
    steps = _steps(row, "completions")
    column = {"soft": "values", "advantage": "advantages"}.get(labels, "labels")
    given = nested(_cell(row, column))
    if given is None:
        raise row.error(f'no "{column}", which labels={labels} needs{_LACKING.get(labels, "")}')
    if not isinstance(given, list) or len(given) != len(steps):
        raise row.error(f'"{column}" must be a list with an entry for each of {len(steps)} steps')
    targets = tuple(None if value is None else _target(row, column, value) for value in given)
    yield LabelledSteps(_problem(row), steps, targets, _weight(row))


def read_step_rule(row: Row) -> StepRule | None:
    """An export names the rule where its steps cover thinking."""
    rule = nested(_cell(row, "step_rule"))
    return None if rule is None else build(StepRule, rule, f"{row.where}: step_rule.")


def _target(row: Row, column: str, value: Any) -> float:
    if column == "labels":
        return float(_truth(row, column, value))
    if column == "values":
        return _number(row, column, value, 0, 1)
    return (1 + _number(row, column, value, -1, 1)) / 2


def _cell(row: Row, name: str) -> Any:
    column = row.find([name], "one column")
    value = row.get(column) if column else None
    return None if value == "" else value


def _text(row: Row, name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise row.error(f'no text in "{name}"')
    return clean(value)


def _messages(row: Row, name: str) -> tuple[Message, ...]:
    turns = nested(_cell(row, name))
    if not isinstance(turns, list) or not turns or not all(map(_is_message, turns)):
        raise row.error(f'"{name}" must be text, or a list of {{"role", "content"}} messages')
    if extra := {key for turn in turns for key, v in turn.items() if v} - {"role", "content"}:
        raise row.error(f'a message has "{min(extra)}", which would be lost; put it in "content"')
    messages = tuple(
        Message(turn["role"].strip().lower(), clean(turn["content"])) for turn in turns
    )
    if unknown := {role for role, _ in messages} - _ROLES:
        raise row.error(f'unknown role "{min(unknown):.40}"; {suggest(min(unknown), _ROLES)}')
    return messages


def _is_message(turn: Any) -> bool:
    return isinstance(turn, dict) and all(isinstance(turn.get(k), str) for k in Message._fields)


def _is_text(value: Any) -> bool:
    """A CSV cell may spell out a conversation, and a text may be a list, as `[1, 2]` is."""
    turns = nested(value)
    spelled = isinstance(turns, list) and turns and all(map(_is_message, turns))
    return not isinstance(value, list | dict) and not spelled


def _prompt(row: Row) -> Prompt:
    value = _cell(row, "prompt")
    return _text(row, "prompt", value) if _is_text(value) else _messages(row, "prompt")


def _completion(row: Row) -> str:
    if _is_text(value := _cell(row, "completion")):
        return _text(row, "completion", value)
    return _reply(row, "completion", _messages(row, "completion"))


def _reply(row: Row, name: str, turns: tuple[Message, ...]) -> str:
    if [turn.role for turn in turns] != ["assistant"]:
        raise row.error(f'"{name}" must end with one reply of the assistant')
    return _text(row, name, turns[0].content)


def _problem(row: Row) -> str:
    if (problem := _cell(row, "problem")) is not None:
        return _text(row, "problem", problem).strip()
    prompt = _prompt(row)
    asked = [prompt] if isinstance(prompt, str) else [c for role, c in prompt if role == "user"]
    if len(asked) != 1:
        raise row.error(f'the prompt has {len(asked)} user turns; put the problem in "problem"')
    return asked[0].strip()


def _steps(row: Row, name: str) -> tuple[str, ...]:
    steps = nested(_cell(row, name))
    if not isinstance(steps, list) or not steps:
        raise row.error(f'"{name}" must be a list of steps')
    return tuple(_text(row, f"{name}[{at}]", step).strip() for at, step in enumerate(steps))


def _truth(row: Row, name: str, value: Any) -> bool:
    if (truth := _TRUTH.get(str(value).strip().lower())) is None:
        raise row.error(f'"{name}" must hold true or false, not {value!r:.40}')
    return truth


def _weight(row: Row) -> float:
    weight = _cell(row, "weight")
    return 1.0 if weight is None else _number(row, "weight", weight, 0, 1e30)


def _number(row: Row, name: str, value: Any, low: float, high: float) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not low <= number <= high:
        raise row.error(f'"{name}" must hold a number from {low:g} to {high:g}, not {value!r:.40}')
    return number
