"""What a model's small files say, read without transformers so that the driver can check it."""

import json
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from jinja2 import Environment

from rollout.base.checks import BadValue
from rollout.errors import UsageError, suggest
from rollout.models.date import CLOCK, TODAY, prompt_date

PROMPTING = "rollout_prompting"
"""In a trained generator's config.json: the `chat` and `template_options` that it learnt with."""

_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_SET_BY_US = {"messages", "add_generation_prompt", "bos_token", "eos_token"}
_KEYWORDS = {
    *("if", "elif", "else", "endif", "for", "endfor", "in", "is", "not", "and", "or", "set"),
    *("endset", "macro", "endmacro", "true", "false", "none", "True", "False", "None", "loop"),
}


def read_settings(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """One of the folder's JSON files; empty if it is absent."""
    path = folder / name
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from error


def is_classifier(folder: Path) -> bool:
    names = read_settings(folder).get("architectures") or ()
    return any(name.endswith("Classification") for name in names)


def longest_context(folder: Path) -> int | None:
    """The most tokens that the model can attend to, where its config says."""
    settings = read_settings(folder)
    settings = settings.get("text_config") or settings
    length = next((settings[key] for key in _LENGTH_KEYS if settings.get(key)), None)
    rope = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    if length and rope.get("rope_type", rope.get("type")) == "yarn":
        original = rope.get("original_max_position_embeddings", length)
        return int(max(length, original * rope.get("factor", 1)))
    return length


def end_ids(folder: Path) -> set[int]:
    """Every end-of-sequence id that the checkpoint names."""
    ids: set[int] = set()
    for name in ("config.json", "generation_config.json"):
        settings = read_settings(folder, name)
        for section in (settings, settings.get("text_config") or {}):
            found = section.get("eos_token_id")
            ids.update([found] if isinstance(found, int) else found or ())
    return ids


def chat_template(folder: Path) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return path.read_text("utf-8")
    template = read_settings(folder, "tokenizer_config.json").get("chat_template")
    template = template or read_settings(folder, "chat_template.json").get("chat_template")
    if isinstance(template, list):
        return {entry["name"]: entry["template"] for entry in template}.get("default")
    return template


def template_in_use(template: str | None, chat: bool | None) -> str | None:
    if chat and template is None:
        raise BadValue("chat", "the model has no chat template; leave this key out")
    return None if chat is False else template


def check_template_options(template: str | None, options: Mapping[str, Any]) -> None:
    """Refuse an option that would do nothing, because the template never reads it."""
    for option in options:
        known = template_variables(template or "")
        if option not in known:
            hint = f"; {suggest(option, known)}" if known else ""
            cause = "the chat template never reads" if template else "no chat template is used for"
            raise BadValue("template_options", f'{cause} "{option}"{hint}')
    if TODAY in options and CLOCK in (template or ""):
        prompt_date(options)


@lru_cache
def template_variables(template: str) -> frozenset[str]:
    # Lexed and not parsed, because templates use tags that only transformers defines.
    tokens = [(kind, text) for _, kind, text in Environment().lex(template) if kind != "whitespace"]
    names = {
        text
        for (_, before), (kind, text) in pairwise(tokens)
        if kind == "name" and before not in (".", "|", "is", "for")
    }
    if CLOCK in names:
        names = names - {CLOCK} | {TODAY}
    return frozenset(names - _KEYWORDS - _SET_BY_US)
