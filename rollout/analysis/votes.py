"""The rules of `core/selection.py` and `core/stopping.py`, on many sets of samples at once."""

import math
from functools import cached_property

import numpy as np

from rollout.analysis.rows import NO_GROUP, Array, Rows
from rollout.core.stopping import Rule

NONE = -1
"""In place of a row's index: padding, or no winner."""


class SampleSets:
    """Each line of `cells` is a set of row indices, in the order that breaks ties.

    Each method gives the index of every line's winning row.
    """

    def __init__(self, rows: Rows, cells: Array) -> None:
        self._cells = cells
        self._group = np.where(cells == NONE, NO_GROUP, rows.group[cells])
        self._answered = self._group != NO_GROUP
        self._scores, self._whole_reply = rows.score, rows.whole_reply

    def vote(self, among: Array | bool = True) -> Array:
        voting = self._answered & among
        return self._first_highest(self._totals(voting)[self._answer], voting)

    def best_score(self) -> Array:
        return self._best_of(self._answered)

    def weighted_vote(self) -> Array:
        weight = np.where(self._answered, self._weights()[self._answer], -1)
        heaviest = weight == weight.max(axis=1, keepdims=True)
        votes = np.where(heaviest, self._totals(self._answered)[self._answer], -1)
        winner = np.take_along_axis(self._group, votes.argmax(axis=1)[:, None], axis=1)
        return self._best_of(self._answered & (self._group == winner))

    def drawn(self, settled: Rule) -> Array:
        """Which cells are drawn, from the left, until the rule is satisfied."""
        lines, cap = self._cells.shape
        votes = np.where(self._answered, self._votes_so_far, 0)
        leader = np.maximum.accumulate(votes, axis=1)
        # A count that the leader has reached before must be another answer's.
        behind = votes <= np.pad(leader, ((0, 0), (1, 0)))[:, :-1]
        runner_up = np.maximum.accumulate(np.where(behind, votes, 0), axis=1)
        taken, going = np.full(lines, cap), np.arange(lines)
        for drawn in range(1, cap):
            states = leader[going, drawn - 1] * cap + runner_up[going, drawn - 1]
            distinct, inverse = np.unique(states, return_inverse=True)
            stops = [settled(state // cap, state % cap, drawn, cap) for state in distinct.tolist()]
            stopped = np.array(stops, bool)[inverse]
            taken[going[stopped]] = drawn
            if not len(going := going[~stopped]):
                break
        return np.arange(cap) < taken[:, None]

    def _best_of(self, answered: Array) -> Array:
        """In a line with no answer, the score alone chooses among whole replies."""
        if not (has_answer := answered.any(axis=1, keepdims=True)).all():
            replies = (self._cells != NONE) & self._whole_reply[self._cells] & (self._score >= 0)
            answered = np.where(has_answer, answered, replies)
        return self._first_highest(self._score, answered)

    def _first_highest(self, values: Array, eligible: Array) -> Array:
        place = np.where(eligible, values, -np.inf).argmax(axis=1)
        return np.where(eligible.any(axis=1), self._cells[np.arange(len(place)), place], NONE)

    def _totals(self, values: Array) -> Array:
        return np.bincount(self._answer.ravel(), values.ravel())

    def _weights(self) -> Array:
        """Each answer's sum of scores. One that is level with a rival is summed exactly."""
        scores = np.where(self._answered, self._score.clip(0), 0)
        weights = self._totals(scores)
        weight = weights[self._answer]
        level = (weight >= weight.max(axis=1, keepdims=True) * (1 - 1e-10)) & (weight > 0)
        rivals = (level & (self._votes_so_far == 1)).sum(axis=1, keepdims=True)
        # Sums of one or two numbers are exact already.
        for line, place in np.argwhere(level & (rivals > 1) & (self._votes_so_far == 3)):
            answer = self._answer[line, place]
            weights[answer] = math.fsum(scores[line][self._answer[line] == answer])
        return weights

    @cached_property
    def _score(self) -> Array:
        """An unscored sample ranks below a score of 0."""
        return np.nan_to_num(self._scores[self._cells], copy=False, nan=-1)

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        """The flat order that brings each line's equal answers together, and where each begins."""
        lines, width = self._cells.shape
        order = np.argsort(self._group, axis=1, kind="stable") + width * np.arange(lines)[:, None]
        begins = np.diff(self._group.ravel()[order], axis=1, prepend=NO_GROUP - 1) != 0
        return order.ravel(), begins.ravel()

    @cached_property
    def _answer(self) -> Array:
        """A number for each answer of each line."""
        return self._unsorted(np.cumsum(self._sorted[1]) - 1)

    @cached_property
    def _votes_so_far(self) -> Array:
        places = np.arange(self._cells.size)
        return self._unsorted(places + 1 - np.maximum.accumulate(places * self._sorted[1]))

    def _unsorted(self, values: Array) -> Array:
        result = np.empty_like(values)
        result[self._sorted[0]] = values
        return result.reshape(self._cells.shape)
