"""Reads an endpoint's errors, and sorts them by consequence. No I/O."""

import json
import re
from dataclasses import dataclass
from typing import Any

from rollout.base.printable import printable
from rollout.errors import ContextOverflow, EngineDied, RequestError

_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|maximum model length|(prompt|input) is too long"
    r"|input token count.*exceeds",
    re.IGNORECASE,
)
_WORD = re.compile(r"""[^\s"'`]+""")
_LONGEST_QUOTE = 400


class Forbidden(RequestError):
    """HTTP 403, which may be about this request's content or about the account."""


class OutputLimit(RequestError):
    """The model reached the limit on its output while it was still reasoning."""


class EmptyReply(ConnectionError):
    """The call succeeded and holds no answer. Another may."""


class LimitRenamed(RequestError):
    """The endpoint takes its limit as `max_completion_tokens`."""


@dataclass(frozen=True)
class CallFailure:
    status: int
    body: str
    """As it came, so it may hold the key."""
    message: str
    """The server's own words, safe to show."""

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}"

    def raise_if_lasting(self, url: str) -> None:
        status = self.status
        if status == 401:
            raise EngineDied(f"{url} refused the key ({self}); check api_key_env and its variable")
        if status in (402, 404, 405) or 300 <= status < 400 or "insufficient_quota" in self.body:
            raise EngineDied(f"{url} answered {self}; check base_url, model and the account")
        if 400 <= status < 500 and status not in (408, 409, 425, 429):
            raise self._request_error()(f"the endpoint answered {self}")

    def _request_error(self) -> type[RequestError]:
        if self.status == 403:
            return Forbidden
        if self.status == 413 or _OVERFLOW.search(self.body):
            return ContextOverflow
        if "model output limit was reached" in self.body:
            return OutputLimit
        if "max_completion_tokens" in self.body:
            return LimitRenamed
        return RequestError


def read_reply(status: int, content: bytes, key: str) -> dict[str, Any] | CallFailure:
    """A gateway that has already sent a 200 puts a later error, with its status, in the body."""
    body = content.decode(errors="replace")
    try:
        reply = json.loads(body)
    except ValueError:
        reply = None
    error = _find_error(reply)
    if status == 200 and isinstance(reply, dict) and error is None:
        return reply
    if status == 200:
        code = str((error or {}).get("code"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 200
    return CallFailure(status, body, quote(_words_of(error or {}) or body, key))


def quote(text: str, key: str) -> str:
    """A server's text as one short, inert line. It may quote the key, or both ends of it."""

    def hidden(word: re.Match[str]) -> str:
        has_an_end = key[:4] in word[0] or key[-4:] in word[0]
        is_abridged = any(gap in word[0] for gap in ("*", "..", "\u2026", "xxx"))
        is_part = key[:8] in word[0] or key[-8:] in word[0]
        return "[key]" if is_part or (has_an_end and is_abridged) else word[0]

    if key:
        text = _WORD.sub(hidden, text.replace(key, "[key]"))
    return printable(" ".join(text.split())[:_LONGEST_QUOTE])


def _find_error(reply: Any) -> dict[str, Any] | None:
    match reply:
        case {"error": dict(error)} if error:
            return error
        case {"error": str(message)} if message:
            return {"message": message}
        case {"choices": [first, *_]} | [first, *_]:
            return _find_error(first)
    return None


def _words_of(error: dict[str, Any]) -> str:
    match error:
        case {"message": str(message), "metadata": {"raw": str(providers_message)}}:
            return f"{message}: {providers_message}"
        case {"message": str(message)}:
            return message
    return ""
