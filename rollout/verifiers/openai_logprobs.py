"""Reads Yes against No from the likeliest first tokens of an endpoint's answer."""

import math
from typing import Any

from rollout.verifiers.aggregation import probability

_ROUNDING = 1e-3


def probability_of_yes(choice: dict[str, Any], least: float) -> float | None:
    """None if the tokens cannot be read, or if Yes and No together are less likely than `least`."""
    try:
        listed = choice["logprobs"]["content"][0]["top_logprobs"]
        tokens = [(entry["token"].strip().lower(), float(entry["logprob"])) for entry in listed]
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        return None
    tokens = [(word, log) for word, log in tokens if log != -math.inf]
    if not all(log <= _ROUNDING for _, log in tokens):  # NaN fails this too.
        return None
    yes = [log for word, log in tokens if word == "yes"]
    no = [log for word, log in tokens if word == "no"]
    if sum(map(math.exp, yes + no)) < least:
        return None
    unlisted = [_most_of_unlisted([log for _, log in tokens])]
    return probability(_log_sum(yes or unlisted) - _log_sum(no or unlisted))


def _most_of_unlisted(logs: list[float]) -> float:
    """It is no likelier than the last token listed, nor than all that the list leaves over."""
    left_over = max(1 - sum(map(math.exp, logs)), _ROUNDING)
    return min(*logs, math.log(left_over))


def _log_sum(logs: list[float]) -> float:
    top = max(logs)
    return top + math.log(sum(math.exp(log - top) for log in logs))
