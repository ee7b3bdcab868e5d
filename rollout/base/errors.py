"""The failures that Rollout tells apart. Each class has its own consequence."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class RolloutError(Exception):
    """A failure whose message is written for the user, and is shown without a traceback."""


class UsageError(RolloutError):
    """Bad usage, config or input. The command exits with status 2."""


class RunStopped(RolloutError):
    """The run cannot go on. What is finished is kept, and the command exits with status 1."""


class StorageError(RolloutError):
    """The run's storage failed. A run in progress waits and tries again."""


class RequestError(RolloutError):
    """This request can never succeed. It is not retried, and it fails its problem only."""


class ContextOverflow(RequestError):
    """The prompt leaves no room in the model's context."""


class EngineError(RolloutError):
    """An engine failed as a whole. `cures` are settings of its section, such as `gpus=1`."""

    def __init__(self, cause: str, cures: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.cures = tuple(cures)


class CannotLoad(EngineError):
    """The model can never start on this machine with these settings, so it gets no second try."""


class EngineDied(EngineError):
    """The engine can serve nothing more. Its replica is replaced and its requests go elsewhere."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error about an unknown name: the nearest known one, or else all of them."""
    names = sorted(known)
    if nearest := get_close_matches(word, names, n=1):
        return f'did you mean "{nearest[0]}"?'
    return f"choose from {', '.join(names)}"
