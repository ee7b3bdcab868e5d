"""What a generator must do. An engine of your own needs these names, and `rollout.errors`."""

from typing import Protocol

from rollout.core.generation import ID_BYTES, Completion, Finish, GenerateRequest, Prefix, Sampling
from rollout.core.messages import Message
from rollout.core.pieces import Piece
from rollout.engines.drafts import Draft, draft_of
from rollout.serving import Capacity, Engine, Usage

__all__ = [
    "ID_BYTES",
    "Capacity",
    "Completion",
    "Draft",
    "Finish",
    "GenerateRequest",
    "Generator",
    "Message",
    "Piece",
    "Prefix",
    "Sampling",
    "Usage",
    "draft_of",
]


class Generator(Engine[GenerateRequest, Completion], Protocol):
    """A prompt that leaves no room for one token raises `ContextOverflow`. A prefix that leaves
    none is no error: it gives an empty completion that finishes with `length`."""

    @property
    def generated(self) -> int:
        """Tokens generated so far, unfinished requests included. Budgets count these."""
        ...
