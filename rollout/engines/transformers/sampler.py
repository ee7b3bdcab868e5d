"""Picks the next token of many rows at once. A row's choice depends on its own seed alone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from rollout.core.generation import Sampling
from rollout.engines.logprobs import Logprobs

_GREEDY_BELOW = 1e-5
_LIKELY_NUCLEUS = 512


class Draw(NamedTuple):
    sampling: Sampling
    ids: Sequence[int]
    """The text so far, for the repetition penalty."""
    random: torch.Generator


def seeded(seed: int, sampled: int = 0) -> torch.Generator:
    """The seed's random numbers, after those that `sampled` tokens have taken."""
    # torch's CPU generator reads only the low 32 bits of a seed.
    random = torch.Generator().manual_seed(seed ^ seed >> 32)
    torch.rand(sampled, generator=random)
    return random


def sample(logits: torch.Tensor, draws: Sequence[Draw]) -> list[int | None]:
    """A token for each row of `logits`, or None for a row that is not finite.

    The order is vLLM's: repetition penalty, temperature, min-p, top-k, top-p.
    """
    logits = logits.float()
    groups = defaultdict(list)
    for row, (sampling, ids, _) in enumerate(draws):
        groups[sampling.temperature, sampling.min_p, sampling.top_k, sampling.top_p].append(row)
        if (penalty := sampling.repetition_penalty) != 1:
            seen = torch.tensor(list(set(ids)), device=logits.device)
            scores = logits[row, seen]
            logits[row, seen] = torch.where(scores > 0, scores / penalty, scores * penalty)
    tokens = torch.empty(len(draws), dtype=torch.long, device=logits.device)
    finite = logits.amax(-1).isfinite().tolist()
    for (temperature, *filters), rows in groups.items():
        scores = logits if len(groups) == 1 else logits[rows]
        if temperature < _GREEDY_BELOW:
            tokens[rows] = scores.argmax(-1)
        else:
            weights = _filtered(scores.div_(temperature).softmax(-1), *filters)
            chances = torch.cat([torch.rand(1, generator=draws[row].random) for row in rows])
            tokens[rows] = _pick(weights, chances.to(logits.device))
    return [token if ok else None for token, ok in zip(tokens.tolist(), finite, strict=True)]


def sample_with_logprobs(
    logits: torch.Tensor, draws: Sequence[Draw]
) -> list[tuple[int | None, Logprobs | None]]:
    """As `sample`, with the log-probabilities of each row that asks for them."""
    tops = {
        row: draw.sampling.logprobs
        for row, draw in enumerate(draws)
        if draw.sampling.logprobs is not None
    }
    if not tops:
        return [(token, None) for token in sample(logits, draws)]
    rows = list(tops)
    raw = logits[rows].float().log_softmax(-1)  # First, since sampling changes the logits.
    tokens = sample(logits, draws)
    sampled = raw[range(len(rows)), [tokens[row] or 0 for row in rows]].tolist()
    values, ids = (each.tolist() for each in raw.topk(max(tops.values())))
    found = {
        row: Logprobs(sampled[index], ids[index][:top], values[index][:top])
        for index, (row, top) in enumerate(tops.items())
    }
    return [(token, found.get(row)) for row, token in enumerate(tokens)]


def _filtered(weights: torch.Tensor, min_p: float, top_k: float, top_p: float) -> torch.Tensor:
    if min_p > 0:
        weights.masked_fill_(weights < min_p * weights.amax(-1, keepdim=True), 0)
    if 0 < top_k < weights.shape[-1]:
        weights.masked_fill_(weights < weights.topk(int(top_k)).values[:, -1:], 0)
    if top_p < 1:
        mass = top_p * weights.sum(-1, keepdim=True)
        # Sorting the vocabulary can cost more than the model does, so try its head first.
        best = weights.topk(min(_LIKELY_NUCLEUS, weights.shape[-1])).values
        least = _least_kept(best, mass)
        if (wide := best.sum(-1) < mass[:, 0]).any():
            least[wide] = _least_kept(weights[wide].sort(descending=True).values, mass[wide])
        weights.masked_fill_(weights < least, 0)
    return weights


def _least_kept(falling: torch.Tensor, mass: torch.Tensor) -> torch.Tensor:
    last = torch.searchsorted(falling.cumsum(-1), mass).clamp(max=falling.shape[-1] - 1)
    return falling.gather(-1, last)


def _pick(weights: torch.Tensor, chances: torch.Tensor) -> torch.Tensor:
    """Inverts the distribution, so a token takes one random number whatever the vocabulary."""
    totals = weights.cumsum(-1)
    tokens = torch.searchsorted(totals, chances[:, None] * totals[:, -1:], right=True)
    tokens = tokens.clamp(max=weights.shape[-1] - 1)
    if (excluded := weights.gather(-1, tokens)[:, 0] == 0).any():  # Rounding can reach one.
        tokens[excluded] = weights[excluded].argmax(-1, keepdim=True)
    return tokens[:, 0]
