"""The date that a chat template takes for today's. The real one would change a prompt daily."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from rollout.base.checks import BadValue

TODAY = "today"
"""The template option that sets the date."""
CLOCK = "strftime_now"
"""The function that transformers gives a template."""

_DEFAULT = "2027-01-01"
"""Stored runs were prompted with it, and their exports write it again, so it never changes."""

# transformers passes only plain data to a template, so its function is hidden behind a macro.
_PINNED_CLOCK = """\
{% macro strftime_now(format) %}
{% set date = namespace(text=format) %}
{% for directive, value in pinned_date %}
{% set date.text = date.text.replace(directive, value) %}
{% endfor %}
{{- date.text -}}
{% endmacro %}
"""


def prompt_date(options: Mapping[str, Any]) -> datetime:
    given = options.get(TODAY, _DEFAULT)
    try:
        return datetime.fromisoformat(given)
    except (TypeError, ValueError) as error:
        raise BadValue(f"template_options.{TODAY}", f"write {given} as YYYY-MM-DD") from error


def with_pinned_date(template: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The template and its options, as arguments of `apply_chat_template`."""
    if CLOCK not in template:
        return {**options, "chat_template": template}
    date = prompt_date(options)
    values = [(each, date.strftime(each)) for each in set(re.findall(r"%-?[a-zA-Z]", template))]
    return {**options, "chat_template": _PINNED_CLOCK + template, "pinned_date": values}
