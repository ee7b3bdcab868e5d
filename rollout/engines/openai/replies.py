"""Reads the text, the token counts and the ending of an endpoint's answer."""

from typing import Any

from rollout.core.finish_reasons import FINISH_REASONS
from rollout.core.generation import Completion
from rollout.core.reasoning import Own, join_reasoning, split_reasoning


def generated_tokens(usage: dict[str, Any]) -> int:
    """Some endpoints bill reasoning beside `completion_tokens`, and only the total shows it."""
    beyond_prompt = int(usage.get("total_tokens") or 0) - int(usage["prompt_tokens"])
    return max(int(usage["completion_tokens"]), beyond_prompt)


def cached_tokens(usage: dict[str, Any]) -> int | None:
    """Some endpoints send it as text. It is optional, so no answer is lost for an odd one."""
    try:
        return max(int(usage["prompt_tokens_details"]["cached_tokens"]), 0)
    except (LookupError, TypeError, ValueError, OverflowError):
        return None


def output_text(choice: dict[str, Any]) -> str:
    """With its reasoning in tags, wherever the endpoint put it."""
    message = {"content": choice["text"]} if "text" in choice else choice["message"]
    content = message.get("content")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if not reasoning and isinstance(content, list):
        reasoning = "".join(_joined(chunk.get("thinking")) for chunk in content)
    text = join_reasoning(_joined(reasoning) or None, _joined(content))
    return text.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair.


def finish_reason(choice: dict[str, Any]) -> str:
    """A gateway may say `stop` for an ending that it has no word for, beside the provider's own."""
    native = str(choice.get("native_finish_reason")).lower()
    if FINISH_REASONS.get(native, "finished") != "finished":
        return native
    return str(choice["finish_reason"])


def refusal(choice: dict[str, Any]) -> str | None:
    """Why the answer was withheld, where that is told apart from the finish reason."""
    message = choice.get("message") or {}
    content = message.get("content")
    for part in (message, *(content if isinstance(content, list) else ())):
        if part.get("refusal"):
            return str(part["refusal"])
    for name, result in (choice.get("content_filter_results") or {}).items():
        if isinstance(result, dict) and result.get("filtered"):
            return f"filtered for {name}"
    return None


def is_missing(completion: Completion, is_chat: bool, stop: tuple[str, ...], tags: Own) -> bool:
    """Whether the endpoint lost the answer, as opposed to a model that had nothing to add.

    A chat route hides too much to tell. Elsewhere, a model that ends its turn at once is billed for
    its blanks, and for the token or the stop string that ended it.
    """
    text, tokens = completion.text, completion.generated_tokens
    if completion.finish != "stop":  # Hidden reasoning may have used up the limit.
        return not text and not tokens
    if is_chat:
        return not split_reasoning(text, own=tags).response.strip()
    longest_ending = max(map(len, stop), default=1)
    return not text.strip() and not 1 <= tokens <= len(text) + longest_ending


def _joined(content: str | list[dict[str, Any]] | None) -> str:
    """Content is a string, or a list of typed chunks."""
    if isinstance(content, str):
        return content
    return "".join(chunk["text"] for chunk in content or () if chunk["type"] == "text")
