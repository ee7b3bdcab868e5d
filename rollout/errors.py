"""The failures that Rollout tells apart. Each class has its own consequence."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from yaml import YAMLError

_BAD_PATHS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_BAD_CONTENT = (ValueError, TypeError, LookupError, AttributeError, ImportError, SyntaxError)


class RolloutError(Exception):
    """A failure whose message is written for the user, and is shown without a traceback."""

    @cached_property
    def is_final(self) -> bool:
        """Whether the same command can never succeed, on any cluster. In doubt, it is False."""
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle drops the cause, on which `is_final` depends.
        return type(self), self.args, {**vars(self), "is_final": self.is_final}


class UsageError(RolloutError):
    """Bad usage, config or input. The command exits with status 2."""

    @cached_property
    def is_final(self) -> bool:
        """Unless it stands for a failure that may pass, as of S3, the hub or an endpoint."""
        cause = self.__cause__ or self.__context__
        return cause is None or _will_recur(cause)


class FinalCause(str):
    """Why a run stopped, where a retry would stop for the same reason."""


class DamagedFile(UsageError):
    """A file of a stored run cannot be trusted. The message names it, and its cure."""


class RunStopped(RolloutError):
    """The run cannot go on. What is finished is kept, and the command exits with status 1."""

    @property
    def cause(self) -> str:
        """As it was given, so a `FinalCause` is still one."""
        cause: str = self.args[0]
        return cause

    @cached_property
    def is_final(self) -> bool:
        return isinstance(self.cause, FinalCause)


class StorageError(RolloutError):
    """The run's storage failed. A run in progress waits and tries again."""


class RequestError(RolloutError):
    """This request can never succeed. It is not retried, and it fails its problem only."""


class Refused(RequestError):
    """An endpoint took the request, and withheld its answer."""


class ContextOverflow(RequestError):
    """The prompt leaves no room in the model's context."""


class EngineError(RolloutError):
    """An engine failed as a whole. `cures` are settings of its section, such as `gpus=1`."""

    def __init__(self, cause: str, cures: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.cures = tuple(cures)


class CannotLoad(EngineError):
    """The model can never start on this machine with these settings, so it gets no second try."""

    is_final = True


class EngineDied(EngineError):
    """The engine can serve nothing more. Its replica is replaced and its requests go elsewhere."""


def reworded(cause: str, words: str) -> str:
    """`words`, which are final if `cause` is."""
    return FinalCause(words) if isinstance(cause, FinalCause) else words


def _will_recur(error: BaseException) -> bool:
    if isinstance(error, StorageError) and error.__cause__:
        return _will_recur(error.__cause__)
    if isinstance(error, RolloutError):
        return error.is_final
    if isinstance(error, OSError):  # The hub's client has a FileNotFoundError for being offline.
        return type(error) in _BAD_PATHS
    return isinstance(error, (*_BAD_CONTENT, YAMLError))


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error about an unknown name: the nearest known one, or else all of them."""
    names = sorted(known)
    if nearest := get_close_matches(word, names, n=1):
        return f'did you mean "{nearest[0]}"?'
    return f"choose from {', '.join(names)}"
