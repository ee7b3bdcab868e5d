"""Tells a reasoning model's thinking from its response."""

import re
from collections.abc import Iterable
from typing import NamedTuple

TAGS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
    ("<thought>", "</thought>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
)
CLOSING_TAGS = tuple(closing for _, closing in TAGS)


def _pattern(tags: Iterable[str]) -> re.Pattern[str]:
    """A tag in backticks, or one that is called a tag, is being talked about and not used."""
    return re.compile(f"(?:{'|'.join(map(re.escape, tags))})" + r"(?!`[^`]| tags?\b)")


_OPENING, _CLOSING = _pattern(opening for opening, _ in TAGS), _pattern(CLOSING_TAGS)


class Parts(NamedTuple):
    reasoning: str | None
    """None when the model did not think."""
    response: str
    """Empty when the reasoning was never closed."""


def ends_in_reasoning(prompt: str) -> bool:
    """Whether a rendered chat prompt has opened the reasoning on the model's behalf."""
    return prompt.rstrip().endswith(tuple(opening for opening, _ in TAGS))


def split_reasoning(output: str, opened: bool = False) -> Parts:
    """Split at the last closing tag; the opening tag may be in the prompt (`opened`) or absent.

    The response is always a suffix of `output`.
    """
    if "<" not in output and "THINK]" not in output:
        return Parts(output.strip(), "") if opened else Parts(None, output)
    closings = list(_CLOSING.finditer(output))
    while len(closings) > 1 and not output[closings[-1].end() :].strip():
        closings.pop()  # A stray one after the response.
    response = output[closings[-1].end() :] if closings else output
    if _OPENING.search(response) or (opened and not closings):
        return Parts(_OPENING.sub("", output, 1).strip(), "")
    if not closings:
        return Parts(None, output)
    thought = _OPENING.sub("", output[: closings[-1].start()], 1)
    return Parts(thought.strip() or None, response.lstrip())


def as_own_output(text: str, opened: bool, prompt_opens: bool, template: str) -> str:
    """The start of an output, rewritten for a model that is to continue it as its own.

    `text` may come from a file or from another model, whose template `opened` the reasoning or did
    not. It gets the tags of this model's chat `template`, and a response is never left inside
    reasoning that this model's prompt opens.
    """
    opening, closing = next((pair for pair in TAGS if pair[0] in template), TAGS[0])
    if opening not in template and not prompt_opens:  # Its tags are unknown, if it has any.
        return f"{opening}\n{text}" if opened else text
    if not (opened or _OPENING.search(text) or _CLOSING.search(text)):
        return f"\n{closing}\n\n{text}" if prompt_opens else text
    text = _CLOSING.sub(lambda _: closing, _OPENING.sub(lambda _: opening, text))
    if prompt_opens:
        return text.lstrip().removeprefix(opening).lstrip("\n") if not opened else text
    return text if opening in text else f"{opening}\n{text}"


def is_thinking(output: str, opened: bool) -> bool:
    """Whether `output` stops in the middle of its reasoning."""
    reasoning, response = split_reasoning(output, opened)
    return reasoning is not None and not response and not output.rstrip().endswith(CLOSING_TAGS)


def awaited_closing(output: str) -> str:
    """The tag that will close the reasoning which `output` stops in."""
    found = _OPENING.findall(output)
    return dict(TAGS)[found[-1]] if found else TAGS[0][1]


def join_reasoning(reasoning: str | None, response: str) -> str:
    """An output that `split_reasoning` splits into these parts."""
    if reasoning is None:
        return response
    return f"<think>\n{reasoning}" + (f"\n</think>\n\n{response}" if response else "")
