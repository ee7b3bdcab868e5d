"""Gathers a completion's per-token data."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rollout.core.generation import Completion
from rollout.core.pieces import Piece


class Logprobs(NamedTuple):
    """Of the model's raw distribution, at one sampled token."""

    sampled: float
    top_ids: Sequence[int] = ()
    """The likeliest first."""
    top: Sequence[float] = ()


class KeptLogprobs:
    """Those of a piece's tokens, by index."""

    def __init__(self, piece: Piece, top: int) -> None:
        self._sampled = array("f", piece.logprobs)
        self._top_ids, self._top_logprobs = (
            array("i", piece.top_ids),
            array("f", piece.top_logprobs),
        )
        self._top = top

    def __getitem__(self, index: int) -> Logprobs:
        likeliest = slice(index * self._top, (index + 1) * self._top)
        return Logprobs(
            self._sampled[index], self._top_ids[likeliest], self._top_logprobs[likeliest]
        )


class TokenRecord:
    def __init__(self, prompt_ids: Sequence[int], top: int) -> None:
        self._prompt_ids = array("i", prompt_ids)
        self._ids, self._logprobs = array("i"), array("f")
        self._top_ids, self._top_logprobs = array("i"), array("f")
        self._top = top

    def add_sampled(self, token: int, logprobs: Logprobs) -> None:
        assert len(logprobs.top_ids) == len(logprobs.top) == self._top
        self._ids.append(token)
        self._logprobs.append(logprobs.sampled)
        self._top_ids.extend(logprobs.top_ids)
        self._top_logprobs.extend(logprobs.top)

    def add_given(self, tokens: Sequence[int]) -> None:
        """Tokens that the model did not choose."""
        self._ids.extend(tokens)
        self._logprobs += array("f", [math.nan]) * len(tokens)
        self._top_ids += array("i", [-1]) * (len(tokens) * self._top)
        self._top_logprobs += array("f", [math.nan]) * (len(tokens) * self._top)

    def last(self, tokens: int) -> Piece:
        start = len(self._ids) - tokens
        return Piece(
            self._ids[start:].tobytes(),
            self._logprobs[start:].tobytes(),
            self._top_ids[start * self._top :].tobytes(),
            self._top_logprobs[start * self._top :].tobytes(),
        )

    def attached_to(self, completion: Completion) -> Completion:
        return replace(
            completion,
            prompt_ids=self._prompt_ids.tobytes(),
            token_ids=self._ids.tobytes(),
            logprobs=self._logprobs.tobytes(),
            top_ids=self._top_ids.tobytes(),
            top_logprobs=self._top_logprobs.tobytes(),
        )
