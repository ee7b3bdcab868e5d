"""Reads the text and the token counts of an endpoint's answer."""

from typing import Any

from rollout.core.reasoning import join_reasoning


def generated_tokens(usage: dict[str, Any]) -> int:
    """Some endpoints bill reasoning beside `completion_tokens`, and only the total shows it."""
    beyond_prompt = int(usage.get("total_tokens") or 0) - int(usage["prompt_tokens"])
    return max(int(usage["completion_tokens"]), beyond_prompt)


def output_text(choice: dict[str, Any]) -> str:
    """With its reasoning in tags, wherever the endpoint put it."""
    message = {"content": choice["text"]} if "text" in choice else choice["message"]
    content = message.get("content")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if not reasoning and isinstance(content, list):
        reasoning = "".join(_joined(chunk.get("thinking")) for chunk in content)
    text = join_reasoning(_joined(reasoning) or None, _joined(content))
    return text.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair.


def _joined(content: str | list[dict[str, Any]] | None) -> str:
    """Content is a string, or a list of typed chunks."""
    if isinstance(content, str):
        return content
    return "".join(chunk["text"] for chunk in content or () if chunk["type"] == "text")
