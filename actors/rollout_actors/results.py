"""Checks what an engine gives, where a mistake can still be blamed on one request.

What passes is made of plain values, so it can be pickled, counted and stored.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, get_args

from rollout.core.generation import Completion, Finish, GenerateRequest
from rollout.core.scoring import ScoreRequest, Scores
from rollout.errors import CannotLoad, RequestError
from rollout.serving import Capacity, Request

T = TypeVar("T")
Check = Callable[[Any], Any]


def checked_result(request: Request[Any], result: object) -> object:
    try:
        if isinstance(request, GenerateRequest):
            return _rebuilt(result, Completion, _COMPLETION)
        if isinstance(request, ScoreRequest):
            return _rebuilt(result, Scores, _SCORES)
    except TypeError as error:
        raise RequestError(f"the engine gave {error}") from None
    return result


def checked_capacity(capacity: object) -> Capacity:
    try:
        return _rebuilt(capacity, Capacity, _CAPACITY)
    except TypeError as error:
        raise CannotLoad(f"the engine's capacity is {error}") from None


def _rebuilt(given: object, kind: type[T], checks: dict[str, Check]) -> T:
    if not isinstance(given, kind):
        raise TypeError(f"a {type(given).__name__} in place of a {kind.__name__}")
    values = {}
    for name in kind.__annotations__:
        value = getattr(given, name)
        try:
            values[name] = checks[name](value) if name in checks else value
        except (TypeError, ValueError):
            raise TypeError(f"a {kind.__name__} whose {name} cannot be {value!r:.80}") from None
    return kind(**values)


def _text(value: Any) -> str:
    return str.encode(value).decode()  # Half of a surrogate pair could not be stored.


def _bytes(value: Any) -> bytes:
    return bytes(memoryview(value))


def _at_least(least: int) -> Check:
    def check(value: Any) -> int:
        if (number := operator.index(value)) not in range(least, 2**31):
            raise ValueError
        return number

    return check


def _one_of(choices: Iterable[str]) -> Check:
    known = list(choices)
    return lambda value: known[known.index(value)]


def _optional(check: Check) -> Check:
    return lambda value: None if value is None else check(value)


def _each(check: Check) -> Check:
    return lambda values: tuple(map(check, values))


_COUNT = _at_least(0)
_COMPLETION: dict[str, Check] = {
    "text": _text,
    "finish": _one_of(get_args(Finish)),
    "prompt_tokens": _COUNT,
    "generated_tokens": _COUNT,
    "cached_tokens": _optional(_COUNT),
    "ids": _bytes,
    "offsets": _bytes,
    "opened": bool,
    "controls": _each(_text),
    "thinking_cut": bool,
    **dict.fromkeys(("prompt_ids", "token_ids", "logprobs", "top_ids", "top_logprobs"), _bytes),
}
_SCORES: dict[str, Check] = {
    "status": _one_of(get_args(Scores.__annotations__["status"])),
    "score": _optional(float),
    "step_scores": _optional(_each(float)),
    "tokens": _COUNT,
    "cached_tokens": _COUNT,
    "inherited": lambda value: 0,
}
_CAPACITY: dict[str, Check] = {
    "requests": _at_least(1),
    "tokens": _optional(operator.index),
    "context": _optional(operator.index),
}
