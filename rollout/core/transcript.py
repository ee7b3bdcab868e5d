"""A chat as plain text, for a judge to read."""

from collections.abc import Sequence

from rollout.core.messages import Message


def transcript(messages: Sequence[Message]) -> str:
    """A lone question stands as it is."""
    if len(messages) == 1:
        return messages[0].content
    return "\n\n".join(f"{role.capitalize()}: {content}" for role, content in messages)
