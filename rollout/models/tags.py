"""The reasoning tags that a model's own files declare, read without transformers."""

import contextlib
import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rollout.core.reasoning import FAMILIES, Tags, family_in, with_family
from rollout.models import settings

_QUESTION, _THOUGHT, _ANSWER = "\ue000", "\ue001", "\ue002"
_LAST_TAG = re.compile(
    r"""
    ( <[^<>\s]+> | \[[^\[\]\s]+\] )     # <think> or [THINK]
    [^<\[]* \Z                          # with no other after it
    """,
    re.VERBOSE,
)
_TRAINING_BLOCK = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


def declared_tags(folder: Path) -> Tags | None:
    """From a turn that the chat template writes, else from the tokenizer's `response_template`,
    else those of the known family that the chat template mentions."""
    template = settings.chat_template(folder) or ""
    declared = settings.read_settings(folder, "tokenizer_config.json").get("response_template")
    return _rendered(template) or _parsed(declared or {}) or _mentioned(template)


@lru_cache
def _rendered(template: str) -> Tags | None:
    reply = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
    turns = [
        {"role": "user", "content": _QUESTION},
        {"role": "assistant", "content": _ANSWER, **reply},
    ]
    text = ""
    # A template that refuses this conversation declares nothing.
    with contextlib.suppress(TemplateError, TypeError, ValueError):
        text = render_template(
            template, messages=turns, add_generation_prompt=False, enable_thinking=True
        )
    before, _, rest = text.rpartition(_QUESTION)[2].partition(_THOUGHT)
    closing, answered, _ = rest.partition(_ANSWER)
    last_tag = _LAST_TAG.search(before)
    if not (answered and last_tag and _LAST_TAG.search(closing)):
        return None
    known = family_in(before)
    if known and before.rstrip().endswith(known.opening.strip()):
        return with_family(known.opening.rstrip() + before[len(before.rstrip()) :], closing)
    return Tags(last_tag[0], closing)


def render_template(template: str, /, **values: Any) -> str:
    """A chat template's text, as transformers would write it."""

    def refuse(message: str) -> None:
        raise TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = json.dumps
    plain = _TRAINING_BLOCK.sub(r"\1\2with\3", template)  # Only transformers knows that block.
    usual = {"bos_token": "", "eos_token": "", "raise_exception": refuse, "strftime_now": str}
    return environment.from_string(plain).render(usual | values)


def _parsed(response_template: dict[str, Any]) -> Tags | None:
    fields = response_template.get("fields") or {}
    field = fields.get("reasoning_content") or fields.get("thinking") or {}
    opening, closing = _literal(field, "open"), _literal(field, "close")
    if not (opening and closing):
        return None
    # A field's `close` leaves out how the response is announced, which a known family has.
    known = family_in(opening)
    return known if known and closing.strip() in known.closing else Tags(opening, closing)


def _literal(field: dict[str, Any], key: str) -> str | None:
    """A delimiter that is one string, or a pattern that matches one string and white space."""
    given = field.get(key)
    if given:
        return str(given if isinstance(given, str) else given[0])
    pattern = str(field.get(f"{key}_pattern", "")).removeprefix(r"\s*").removesuffix(r"\s*")
    if re.fullmatch(r"(\\\W|[^\\.^$*+?{}\[\]|()])+", pattern):
        return re.sub(r"\\(\W)", r"\1", pattern)
    return None


def _mentioned(template: str) -> Tags | None:
    """Some templates name only the closing tag, to drop the reasoning from earlier turns."""
    closed = (tags for tags in FAMILIES.values() if tags.closing.strip() in template)
    return family_in(template) or next(closed, None)
