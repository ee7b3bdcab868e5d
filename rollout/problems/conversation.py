"""A prompt given as chat messages."""

import re
from typing import Any

from rollout.core.messages import Message
from rollout.errors import UsageError
from rollout.problems.values import cell_text, nested

_SPELLED_OUT = re.compile(r"""\[\s*\{\s*["'](role|content|from|value)["']\s*:""")
_ROLES = {"human": "user", "gpt": "assistant"}
"""ShareGPT's names, which it gives as `from`, beside a `value`."""


def is_conversation(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_SPELLED_OUT.match(value))
    return isinstance(value, list) and bool(value) and all(map(_role, value))


def is_transcript(value: Any) -> bool:
    """Whether the cell is a conversation that ends with its answer."""
    return is_conversation(value) and _role(nested(value)[-1]) == "assistant"


def conversation(value: Any) -> tuple[Message, ...] | None:
    """The turns of a cell up to its last user turn, or None if the cell is plain text.

    What follows that turn is the answer, which the model must not see.
    """
    if isinstance(value, str) and _SPELLED_OUT.match(value):
        value = nested(value)
    elif not isinstance(value, list | dict):
        return None
    if not isinstance(value, list) or not all(map(_role, value)):
        raise UsageError(
            'the problem must be text, or a list of {"role", "content"} messages; '
            "problems.template builds one from other cells"
        )
    turns = [Message(_role(turn), _content(turn)) for turn in value]
    while turns and turns[-1].role != "user":
        if turns.pop().role == "system":
            raise UsageError("the system message must come before the last user message")
    if not turns:
        raise UsageError('no message has the role "user"')
    return tuple(turns)


def _role(turn: Any) -> str:
    role = turn.get("role", turn.get("from")) if isinstance(turn, dict) else None
    name = cell_text(role).lower() if isinstance(role, str) else ""
    return _ROLES.get(name, name)


def _content(turn: dict[str, Any]) -> str:
    content = turn.get("content", turn.get("value"))
    if not isinstance(content, list | dict):
        return cell_text(content)
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise UsageError("a message holds something other than text, such as an image")
    return cell_text("\n".join(part["text"] for part in content))
