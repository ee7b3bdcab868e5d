"""What other tools call the ways in which a completion ends."""

from collections.abc import Mapping
from typing import Literal

Ending = Literal["finished", "at_limit", "withheld", "interrupted"]
"""`finished`: the model ended its turn. Every other text is incomplete. `at_limit`: it ran out of
tokens. `withheld`: the server gave no answer, and would not again. `interrupted`: it might."""

FINISH_REASONS: Mapping[str, Ending] = {
    "stop": "finished",
    "eos": "finished",
    "eos_token": "finished",
    "end_turn": "finished",
    "stop_sequence": "finished",
    "complete": "finished",
    "length": "at_limit",
    "max_tokens": "at_limit",
    "max_output_tokens": "at_limit",
    "model_length": "at_limit",
    "model_context_window_exceeded": "at_limit",
    "loop": "at_limit",
    "content_filter": "withheld",
    "content_filtered": "withheld",
    "refusal": "withheld",
    "safety": "withheld",
    "recitation": "withheld",
    "blocklist": "withheld",
    "prohibited_content": "withheld",
    "spii": "withheld",
    "sensitive": "withheld",
    "guardrail_intervened": "withheld",
    "tool_calls": "withheld",
    "tool_use": "withheld",
    "function_call": "withheld",
    "abort": "interrupted",
    "aborted": "interrupted",
    "cancelled": "interrupted",
    "error": "interrupted",
    "failed": "interrupted",
    "timeout": "interrupted",
    "insufficient_system_resource": "interrupted",
    "repetition": "interrupted",
}
FAILURES: tuple[Ending, ...] = ("withheld", "interrupted")
"""The endings that say nothing of the model's skill."""
