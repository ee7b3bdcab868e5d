"""Tells a reasoning model's thinking from its response."""

from typing import NamedTuple

TAGS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
    ("<thought>", "</thought>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
)
CLOSING_TAGS = tuple(closing for _, closing in TAGS)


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
    for opening, closing in TAGS if "<" in output or "THINK]" in output else ():
        thought, closed, response = output.rpartition(closing)
        if opening in response:
            return Parts(output.replace(opening, "", 1).strip(), "")
        if closed:
            return Parts(thought.replace(opening, "", 1).strip() or None, response.lstrip())
    return Parts(output.strip(), "") if opened else Parts(None, output)


def is_thinking(output: str, opened: bool) -> bool:
    """Whether `output` stops in the middle of its reasoning."""
    reasoning, response = split_reasoning(output, opened)
    return reasoning is not None and not response and not output.rstrip().endswith(CLOSING_TAGS)


def join_reasoning(reasoning: str | None, response: str) -> str:
    """An output that `split_reasoning` splits into these parts."""
    if reasoning is None:
        return response
    return f"<think>\n{reasoning}" + (f"\n</think>\n\n{response}" if response else "")
