"""Fits a new head alone, before anything else is trained (Kumar et al., 2022).

A model's hidden states share one large direction, so gradient descent is slow to find a head among
what remains. Until it does, the layers below are trained on noise, and may collapse to a constant.
"""

import torch
from torch import Tensor
from torch.nn import functional

_PENALTIES = [10 ** (-half / 2) for half in range(2, 13)]
"""Relative to the states' variance, and strongest first."""
_NEWTON_STEPS = 5


def fit_head(states: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Logistic regression with no bias. The last fifth of the rows chooses the L2 penalty."""
    rows = states.double(), targets.double(), weights.double()
    cut, variance = len(states) * 4 // 5, float(rows[0].var(0).sum()) + 1e-6
    fitting, (held, truth, shares) = [part[:cut] for part in rows], [part[cut:] for part in rows]
    head, tried = torch.zeros_like(rows[0][0]), []
    for penalty in _PENALTIES:
        head = _newton(head, penalty * variance, *fitting)
        loss = functional.binary_cross_entropy_with_logits(held @ head, truth, shares)
        tried.append((float(loss.nan_to_num(torch.inf)), penalty, head))
    _, penalty, head = min(tried, key=lambda entry: entry[0])
    return _newton(head, penalty * variance, *rows).float()


def _newton(
    head: Tensor, penalty: float, states: Tensor, targets: Tensor, weights: Tensor
) -> Tensor:
    shares = weights / weights.sum()
    for _ in range(_NEWTON_STEPS):
        chances = (states @ head).sigmoid()
        gradient = states.T @ (shares * (chances - targets)) + penalty * head
        curvature = (states.T * (shares * chances * (1 - chances))) @ states
        curvature.diagonal().add_(penalty)
        step = torch.linalg.solve(curvature, gradient)
        head = head - step / max(float((states @ step).abs().max()) / 4, 1)  # Or it may overshoot.
    return head
