"""Finds secrets among the options that are passed on to an engine or a chat template.

A run records its config and a dataset card publishes it, so no secret may get into one.
"""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from rollout.base.checks import BadValue

FREE_FORM_KEYS = ("engine_args", "template_options")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORDS = frozenset(
    {"auth", "authorization", "authorisation", "authentication", "bearer", "cookie", "cookies"}
    | {"creds", "jwt", "pass", "pat", "pwd", "sas", "sig", "signature"}
)
_SECRET_ENDING = re.compile(
    r"""
    ( secret | password | passwd | passphrase | credential | connectionstring | accesskeyid
    | (api | access | auth | private | secret | subscription) (key | token)
    ) s? $
    # x-api-key, clientSecret or APIKEY, with the letters run together
    """,
    re.VERBOSE,
)
_HARMLESS_BEFORE = {
    "key": {"answer", "cache", "content", "idempotency", "input", "output", "partition", "public"}
    | {"role", "routing", "sort", "text"},
    "token": {"audio", "begin", "boi", "bos", "bot", "cls", "end", "eod", "eoi", "eom", "eos"}
    | {"eot", "first", "from", "generation", "image", "last", "mask", "max", "min", "next", "pad"}
    | {"per", "reasoning", "sep", "special", "start", "step", "stop", "think", "thinking", "unk"}
    | {"video"},
}
"""Any other key or token is taken for a secret: `prompt_cache_key` and `eos_token` are none."""
_FILLERS = ("b", "base", "header", "str", "string", "value")
"""These may follow a secret's name, as in `auth_header`. `api_key_env` is no secret."""
_WORD_LISTS = ("bad_words", "choice", "enum", "guided_choice", "required")
_SCHEMA_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")

_SECRET_TEXT = re.compile(
    r"""
      ://[^/\s:@]*:[^/\s]*@ | https?://[^/\s@]+@     # https://me:hunter2@host
    | \b(?i:bearer)\ +(?=[a-z]*[-_.0-9A-Z])\S{4}     # Bearer x7Gh, but not "bearer bonds"
    | ^(?i:bearer)\ +\S+$ | ^Basic\ [A-Za-z0-9+/]{6,}=*$(?<![a-z]{6})
    | \bsk[-_][\w-]{8} | \b(hf|gsk|gh[pousr])_[A-Za-z0-9]{20} | \b(xai|nvapi|pplx)-\w{20}
    | \bA[KS]IA[A-Z0-9]{16} | \bAIza[\w-]{30} | \beyJ[\w-]{8,}\.eyJ | PRIVATE\ KEY-----
    """,
    re.VERBOSE,
)
_ASSIGNMENT = re.compile(
    r"""
    (?: ^ | [?&;,\#{"'] | \s- ) \ *
    (?= (?P<name> [\w.-]{1,80} ) (?: ["']? \ * [=:] | (?<=key)\  ) \ * ["']?
        (?: (?i: bearer | basic | token ) \ )? [^\s&;,"']+ \ * (?: $ | [&;,"'] | \ - ) )
    # ?sig=abc&v=2 or X-Api-Key: abc, but not a sentence such as "Key: be brief"
    """,
    re.VERBOSE | re.MULTILINE,
)


def refuse_secrets(key: str, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if holds_secret(name, value):
            where = key if _is_secret_text(str(name)) else f"{key}.{name}"
            fix = "pass it through the environment (api_key_env, or HF_TOKEN for the hub)"
            raise BadValue(where, f"a secret would be saved with the run; {fix}")


def holds_secret(name: object, value: Any) -> bool:
    """Whether `value`, which stands under `name`, is a secret or has one inside."""
    if _is_secret_text(str(name)):
        return True
    if value is None or isinstance(value, bool) or value in ("", [], {}):
        return False
    if _is_secret_name(name) and not _is_schema(value):
        return True
    if isinstance(value, Mapping):
        if header := _as_header(value):
            return holds_secret(*header)
        return any(holds_secret(*entry) for entry in value.items())
    if isinstance(value, Sequence | set | frozenset) and not isinstance(value, str | bytes):
        # ["x-api-key", "abc"] and ["--api-key", "abc"] name each secret just before it.
        pairs = () if name in _WORD_LISTS else pairwise(value)
        is_named = any(_is_secret_name(first) and holds_secret(first, v) for first, v in pairs)
        return is_named or any(holds_secret("", item) for item in value)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with contextlib.suppress(ValueError):
            return holds_secret(name, json.loads(value))
    return _is_secret_text(str(value))


def without_secrets(options: Mapping[str, Any]) -> dict[str, Any]:
    """Sections keep their other keys. A list or a text that holds a secret goes whole."""
    kept = {}
    for name, value in options.items():
        if not holds_secret(name, value):
            kept[name] = value
        elif isinstance(value, Mapping) and not _as_header(value):
            rest = without_secrets(value)
            if rest and not holds_secret(name, rest):
                kept[name] = rest
    return kept


def _is_secret_name(name: object) -> bool:
    if not isinstance(name, str) or len(name.split()) > 3:
        return False
    words = [word.lower() for word in _WORD.findall(name)]
    while words and words[-1] in _FILLERS and not _SECRET_ENDING.search("".join(words)):
        words.pop()
    if not words:
        return False
    before, last = ["", *words][-2:]
    if last in _SECRET_WORDS or _SECRET_ENDING.search("".join(words)):
        return True
    if last in _HARMLESS_BEFORE:
        return before not in _HARMLESS_BEFORE[last]
    return last.endswith("token")


def _is_secret_text(text: str) -> bool:
    text = unquote(text)
    names = (found["name"] for found in _ASSIGNMENT.finditer(text))
    return bool(_SECRET_TEXT.search(text)) or any(map(_is_secret_name, names))


def _as_header(entry: Mapping[Any, Any]) -> tuple[str, Any] | None:
    """The name and the content of `{"name": "x-api-key", "value": "abc"}`."""
    rest = {str(key).lower(): value for key, value in entry.items()}
    for label in ("name", "key", "header"):
        if "value" in rest and isinstance(rest.get(label), str):
            return rest.pop(label), rest
    return None


def _is_schema(value: Any) -> bool:
    """A JSON schema may describe a field that is called `password`."""
    return isinstance(value, Mapping) and value.get("type") in _SCHEMA_TYPES
