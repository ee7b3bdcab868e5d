"""Beam search as a script over batch calls does it: each round waits for its slowest step."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rollout.core.problem import Problem


class Beam(NamedTuple):
    problem: Problem
    text: str = ""


Extend = Callable[[list[Beam], bool], list[tuple[str, bool]]]
"""From beams, and whether this is the last round, to their next steps and whether each ends."""
Score = Callable[[list[Beam]], list[float]]


class _Tree:
    def __init__(self, problem: Problem, strategy: Any, refill: bool) -> None:
        self._n, self._width, self._refill = strategy.n, strategy.width, refill
        self._survivors, self._finished = [Beam(problem)], 0

    def parents(self) -> list[Beam]:
        return list(itertools.islice(itertools.cycle(self._survivors), self._children()))

    def advance(self, children: list[tuple[Beam, bool]], scores: dict[Beam, float]) -> None:
        growing = [beam for beam, ended in children if not ended]
        self._finished += len(children) - len(growing)
        ranked = sorted(dict.fromkeys(growing), key=scores.__getitem__, reverse=True)
        self._survivors = ranked[: math.ceil(self._children() / self._width)]

    def _children(self) -> int:
        if self._finished >= self._n:
            return 0
        return self._n if self._refill else self._n - self._finished


def search_together(
    problems: Sequence[Problem], strategy: Any, extend: Extend, score: Score
) -> None:
    """Rollout's search, in which a finished beam leaves the budget. A call has all the problems."""
    trees = [_Tree(problem, strategy, refill=False) for problem in problems]
    _search(trees, strategy.depth, extend, score)


def search_one_at_a_time(
    problems: Sequence[Problem], strategy: Any, extend: Extend, score: Score
) -> None:
    """search-and-learn's, in which the survivors are copied back up to N until N have finished."""
    for problem in problems:
        _search([_Tree(problem, strategy, refill=True)], strategy.depth, extend, score)


def _search(trees: list[_Tree], depth: int, extend: Extend, score: Score) -> None:
    for level in range(1, depth + 1):
        families = [tree.parents() for tree in trees]
        parents = [parent for family in families for parent in family]
        if not parents:
            break
        children = [
            (Beam(parent.problem, parent.text + step), ended)
            for parent, (step, ended) in zip(parents, extend(parents, level == depth), strict=True)
        ]
        distinct = list(dict.fromkeys(beam for beam, _ in children))
        scores = dict(zip(distinct, score(distinct), strict=True))
        remaining = iter(children)
        for tree, family in zip(trees, families, strict=True):
            tree.advance(list(itertools.islice(remaining, len(family))), scores)
