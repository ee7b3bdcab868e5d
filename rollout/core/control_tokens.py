"""Finds control tokens where a response should have none.

One that no family explains may be the next family's reasoning tag, and then the text around it may
be thinking. So such a response is given no label.
"""

import re
from collections.abc import Iterable

from rollout.core.reasoning import Own, any_tag

_SHAPE = re.compile(
    r"""
      <\|[A-Za-z][\w:]{2,40}\|?>        # <|im_start|>, <|turn>
    | <[A-Za-z][\w:]{2,40}\|>           # <turn|>
    | <\uff5c[\w\u2581]{2,40}\uff5c>    # DeepSeek's, in full-width bars
    """,
    re.VERBOSE,
)
_ENDS_OF_TURN = (
    *("<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eot|>", "<|end|>"),
    *("<|return|>", "<turn|>", "<|END_OF_TURN_TOKEN|>", "<|content_model_end_sampling|>"),
    *("<|user|>", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
)
_GEMMA_WITHOUT_TOKENS = "thought\n"
"""Decoded without its special tokens, nothing shows where Gemma 4's thinking ends."""
_AROUND_AN_ANSWER = re.compile(r"</?(answer|response)>|<\|(begin|end)_of_box\|>")


def written_control(response: str, generated: Iterable[str], own: Own = ()) -> str | None:
    """The first of the control tokens that an engine `generated` which is in the response."""
    return next((token for token in generated if token in _unexplained(response, own)), None)


def spelt_control(response: str, problem: str = "") -> str | None:
    """The same, going by spelling alone, for text that comes without its tokens.

    Other tools keep the token that ends a turn, and a response may quote its problem.
    """
    if response.startswith(_GEMMA_WITHOUT_TOKENS):
        return "<|channel>"
    if "|" not in response and "\uff5c" not in response:
        return None
    text = response.rstrip()
    while text.endswith(_ENDS_OF_TURN):
        text = text[: text.rindex("<")].rstrip()
    found = _SHAPE.findall(_unexplained(text))
    return next((token for token in found if token not in problem), None)


def _unexplained(text: str, own: Own = ()) -> str:
    return _AROUND_AN_ANSWER.sub(" ", any_tag(own).sub(" ", text))
