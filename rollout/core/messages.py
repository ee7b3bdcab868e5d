"""A turn of a conversation."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rollout.errors import RequestError


class Message(NamedTuple):
    role: str
    content: str


def as_messages(turns: Iterable[Message | Mapping[str, str]]) -> tuple[Message, ...]:
    """Each turn is a `Message`, or a dict of `role` and `content`."""
    if isinstance(turns, str | Mapping | Message):
        raise RequestError('messages must be a list, such as [{"role": "user", "content": "Hi"}]')
    messages = tuple(_as_message(turn, index) for index, turn in enumerate(turns))
    if not messages:
        raise RequestError("messages is empty")
    return messages


def _as_message(turn: object, index: int) -> Message:
    if isinstance(turn, Mapping):
        if set(turn) != set(Message._fields):
            raise RequestError(
                f'messages[{index}] must have just the keys "role" and "content", not {list(turn)}'
            )
        turn = (turn["role"], turn["content"])
    if not isinstance(turn, tuple) or len(turn) != len(Message._fields):
        raise RequestError(
            f'messages[{index}] must be a dict of "role" and "content", not {type(turn).__name__}'
        )
    for name, value in zip(Message._fields, turn, strict=True):
        if not isinstance(value, str):
            raise RequestError(
                f"the {name} of messages[{index}] must be a string, not {type(value).__name__}"
            )
    return Message(*turn)
