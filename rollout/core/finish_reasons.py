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
    "length": "at_limit",
    "max_tokens": "at_limit",
    "content_filter": "withheld",
    "tool_calls": "withheld",
    "abort": "interrupted",
    "error": "interrupted",
    "repetition": "interrupted",
}
