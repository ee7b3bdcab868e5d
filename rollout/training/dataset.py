"""Encoded rows, packed into a few arrays so that they travel to the workers without copies."""

import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Rows = npt.NDArray[np.int64]

_MOST_PADDING = 0.25


class Tokens(NamedTuple):
    """One row of a `Dataset`."""

    ids: Sequence[int]
    targets: Sequence[float] = ()
    predicted: int = 0


class Padded(NamedTuple):
    input_ids: npt.NDArray[np.int64]
    targets: npt.NDArray[np.float32]
    target_weights: npt.NDArray[np.float32]
    """One for each row."""
    token_weights: npt.NDArray[np.float32]
    """Above 0 for each token that the model is to predict."""


@dataclass(frozen=True)
class Dataset:
    ids: npt.NDArray[np.int32]
    targets: npt.NDArray[np.float32]
    """A verifier's, for each token. NaN gives no loss."""
    starts: Rows
    """Where each row starts, and then where the last one ends."""
    predicted: Rows
    """How many of each row's last tokens the model is to predict."""
    weights: npt.NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def lengths(self) -> Rows:
        return np.diff(self.starts)

    @cached_property
    def _masses(self) -> tuple[float, float]:
        """The weights of all targets together, and of all predicted tokens."""
        counts = np.add.reduceat(~np.isnan(self.targets), self.starts[:-1], dtype=np.int64)
        return float(counts @ self.weights) or 1.0, float(self.predicted @ self.weights) or 1.0

    def pieces(self, rows: Rows, tokens: int) -> Iterator[Rows]:
        """`rows`, in groups of like length and at most `tokens` with padding, or else of one."""
        lengths = self.starts[rows + 1] - self.starts[rows]
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            longest = lengths[order[0]]
            fitting = lengths[order[: max(tokens // longest, 1)]]
            filled = fitting.cumsum() / (longest * np.arange(1, len(fitting) + 1))
            size = np.count_nonzero(filled >= 1 - _MOST_PADDING)
            yield rows[order[:size]]
            order = order[size:]

    def padded(self, rows: Rows, scale: float) -> Padded:
        """Each kind of weight sums to `scale` over the whole dataset.

        Padding is on the right, where causal attention needs no mask to ignore it.
        """
        shape = len(rows), (self.starts[rows + 1] - self.starts[rows]).max()
        ids, targets = np.zeros(shape, np.int64), np.full(shape, np.nan, np.float32)
        tokens = np.zeros(shape, np.float32)
        of_targets, of_tokens = (self.weights[rows] * scale / mass for mass in self._masses)
        for at, row in enumerate(rows):
            start, end = self.starts[row : row + 2]
            ids[at, : end - start] = self.ids[start:end]
            targets[at, : end - start] = self.targets[start:end]
            tokens[at, end - start - self.predicted[row] : end - start] = of_tokens[at]
        return Padded(ids, targets, of_targets.astype(np.float32), tokens)

    def batches(self, steps: int, size: int, seed: int) -> Rows:
        """The rows of every step, the same for any number of workers.

        They are not sorted by length: long solutions are more often wrong, so a whole batch would
        tend to have one label.
        """
        random = np.random.default_rng(seed)
        epochs = [random.permutation(len(self)) for _ in range(math.ceil(steps * size / len(self)))]
        return np.concatenate(epochs)[: steps * size].reshape(steps, size)


class DatasetBuilder:
    def __init__(self) -> None:
        self._ids, self._targets = array("i"), array("f")
        self._starts, self._predicted, self._weights = array("q", [0]), array("q"), array("d")

    def add(self, tokens: Tokens, weight: float) -> None:
        self._ids.extend(tokens.ids)
        self._targets.extend(tokens.targets or [math.nan] * len(tokens.ids))
        self._starts.append(len(self._ids))
        self._predicted.append(tokens.predicted)
        self._weights.append(weight)

    def build(self) -> Dataset:
        parts = self._ids, self._targets, self._starts, self._predicted, self._weights
        return Dataset(*map(np.asarray, parts))
