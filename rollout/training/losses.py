"""Losses summed over targets. Each weight already holds the scale that makes the sum a mean."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

_LOGITS_AT_ONCE = 1 << 27
"""All the logits of a 32,000-token trace would take 19 GB."""


def next_token_loss(
    head: Callable[[Tensor], Tensor], vocabulary: int, hidden: Tensor, ids: Tensor, weights: Tensor
) -> Tensor:
    """`hidden` has the state before each of `ids`."""

    def piece(hidden: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        return (functional.cross_entropy(head(hidden), ids, reduction="none") * weights).sum()

    size = max(_LOGITS_AT_ONCE // vocabulary, 1)
    if len(ids) <= size:
        return piece(hidden, ids, weights)
    pieces = zip(hidden.split(size), ids.split(size), weights.split(size), strict=True)
    return torch.stack([checkpoint(piece, *part, use_reentrant=False) for part in pieces]).sum()


def value_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")


def q_targets(values: Tensor, rewards: Tensor, rows: Tensor, discount: float) -> Tensor:
    """VerifierQ's update (Qi et al., 2024): the mean of a step's reward and the next step's value.

    So values stay within 0 and 1. A solution's last step has only its reward.
    """
    goes_on = functional.pad(rows[1:] == rows[:-1], (0, 1))
    return torch.where(goes_on, (rewards + discount * values.roll(-1)) / 2, rewards)


def q_loss(
    logits: Tensor,
    rewards: Tensor,
    weights: Tensor,
    rows: Tensor,
    discount: float,
    expectile: float,
) -> Tensor:
    """An upper expectile of the next steps in the data stands in for the best one, as in IQL."""
    values = logits.detach().sigmoid()
    targets = q_targets(values, rewards, rows, discount)
    lean = torch.where(targets > values, expectile, 1 - expectile)
    return value_loss(logits, targets, 2 * lean * weights)
