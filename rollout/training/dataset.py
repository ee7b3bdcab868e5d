"""Encoded rows, packed into a few arrays so that they travel to the workers without copies."""

import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Rows = npt.NDArray[np.int64]

_SORTED_TOGETHER = 32
"""Batches. More would pad less, and make each batch's rows more alike."""


class Padded(NamedTuple):
    input_ids: npt.NDArray[np.int64]
    targets: npt.NDArray[np.float32]
    weights: npt.NDArray[np.float32]


@dataclass(frozen=True)
class Dataset:
    ids: npt.NDArray[np.int32]
    targets: npt.NDArray[np.float32]
    starts: Rows
    """Where each row starts, and then where the last one ends."""
    weights: npt.NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def lengths(self) -> Rows:
        return np.diff(self.starts)

    def mass(self) -> float:
        """The weights of all targets together, by which a summed loss becomes a mean."""
        counts = np.add.reduceat(~np.isnan(self.targets), self.starts[:-1], dtype=np.int64)
        return float(counts @ self.weights)

    def pieces(self, rows: Rows, tokens: int) -> Iterator[Rows]:
        """`rows`, in groups of at most `tokens` with their padding, or else of one row."""
        lengths = self.starts[rows + 1] - self.starts[rows]
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            size = max(tokens // lengths[order[0]], 1)
            yield rows[order[:size]]
            order = order[size:]

    def padded(self, rows: Rows, scale: float) -> Padded:
        """Padding is on the right, where causal attention needs no mask to ignore it."""
        spans = [slice(self.starts[row], self.starts[row + 1]) for row in rows]
        shape = len(rows), max(span.stop - span.start for span in spans)
        ids, targets = np.zeros(shape, np.int64), np.full(shape, np.nan, np.float32)
        for at, span in enumerate(spans):
            ids[at, : span.stop - span.start] = self.ids[span]
            targets[at, : span.stop - span.start] = self.targets[span]
        return Padded(ids, targets, (self.weights[rows] * scale).astype(np.float32))

    def batches(self, steps: int, size: int, seed: int) -> Rows:
        """The rows of every step, epoch after epoch. Rows of like length go together.

        It depends on nothing else, so a resume sees the same batches with any number of workers.
        """
        random, lengths = np.random.default_rng(seed), self.lengths
        epochs = [random.permutation(len(self)) for _ in range(math.ceil(steps * size / len(self)))]
        order = np.concatenate(epochs)[: steps * size]
        # A group stays within about an epoch, or sorting would put a row's copies in one batch.
        group = size * max(1, min(_SORTED_TOGETHER, len(self) // size))
        for start in range(0, len(order), group):
            rows = order[start : start + group]
            by_length = rows[np.argsort(lengths[rows], kind="stable")].reshape(-1, size)
            rows[:] = random.permutation(by_length).ravel()
        return order.reshape(steps, size)


class DatasetBuilder:
    def __init__(self) -> None:
        self._ids, self._targets = array("i"), array("f")
        self._starts, self._weights = array("q", [0]), array("d")

    def add(self, ids: Sequence[int], targets: Sequence[float], weight: float) -> None:
        self._ids.extend(ids)
        self._targets.extend(targets)
        self._starts.append(len(self._ids))
        self._weights.append(weight)

    def build(self) -> Dataset:
        return Dataset(*map(np.asarray, (self._ids, self._targets, self._starts, self._weights)))
