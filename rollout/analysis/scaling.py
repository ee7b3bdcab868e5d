"""What a run would have got right, and cost, on a smaller budget.

Only what was drawn independently is subsampled: samples, revision chains or DVTS subtrees. A chain
may also be cut short. Any other run is one point, at its whole cost.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rollout.analysis.rows import RIGHT, Array, MeasuredRun, starts_of
from rollout.analysis.verifier_cost import VerifierCost
from rollout.analysis.votes import NONE, SampleSets
from rollout.config.strategy import Structure
from rollout.core.selection import pass_at_k
from rollout.core.stopping import RULES

METHODS = {
    "pass": "pass@k (oracle)",
    "any_correct": "any correct (oracle)",
    "majority": "majority vote",
    "best_of_n": "best-of-N",
    "weighted": "weighted vote",
    "weighted_chains": "weighted vote by chain",
    "selected": "as selected",
    "adaptive_beta": "adaptive, Beta rule",
    "adaptive": "adaptive",
}
ORACLES = ("pass", "any_correct")
_SCORED = ("best_of_n", "weighted", "weighted_chains")
STOPPING = {"adaptive_beta": "beta", "adaptive": "default"}

_GRID = {*(2**power for power in range(17)), 10, 40, 100}
_MAX_CAP = 256
"""The largest cap at which the stopping rules are replayed."""
_SAMPLES_PER_POINT = 1_000_000
_SUBSETS_PER_PROBLEM = 4096
_BLOCK_CELLS = 250_000


class Cost(NamedTuple):
    """Means per problem. What is not known is NaN."""

    samples: float
    generated: float
    prompt: float
    verifier: float


class Outcome(NamedTuple):
    method: str
    n: int
    chains: int | None
    cost: Cost
    right: Array
    """Each problem's chance of being right."""


class Scaling:
    """A unit is what may be left out: a sample, a chain or a subtree."""

    def __init__(self, measured: MeasuredRun, scored: bool) -> None:
        self._rows, self._owners = measured.rows, measured.owners
        self._problems, self._scored = len(measured.problems.key), scored
        self._strategy = strategy = measured.run.config["strategy"]
        self._right = np.append(self._rows.label == RIGHT, False)  # The last is for `NONE`.
        self._candidates = np.flatnonzero(self._rows.candidate)
        self._counts = np.bincount(self._owners[self._candidates], minlength=self._problems)
        self._votes = measured.run.manifest.finds_answers
        self._own_selection = measured.run.manifest.own_selection
        structure = measured.run.manifest.structure
        self._labelling = structure.labels_steps
        self._generated = self._rows.length if self._labelling else self._rows.generated

        self.unit = structure.independent if self._rows_bear_out(structure) else None
        self._width = structure.width if self.unit else 1
        self._units = strategy["n"] // self._width

    def _rows_bear_out(self, structure: Structure) -> bool:
        """Whether the rows can be cut into the declared units, with no cost left over."""
        n = self._strategy["n"]
        if n % structure.width:
            return False
        if structure.independent == "subtree":
            return True
        if (self._counts != n).any() or self._rows.supplied.any():
            return False
        return structure.labels_steps or bool(self._rows.candidate.all())

    @property
    def own_method(self) -> str:
        """The method by which the run itself selected."""
        select = self._strategy["select"]
        if self.unit is None or self._own_selection:
            return "selected"
        if not self._votes:
            return "best_of_n" if self._scored else self._oracle
        if select == "vote" or not self._scored:
            return "majority"
        if select == "best":
            return "best_of_n"
        return "weighted_chains" if self.unit == "chain" else "weighted"

    @property
    def _oracle(self) -> str:
        return "pass" if self.unit == "sample" else "any_correct"

    def curve(self, extra: Collection[int]) -> list[Outcome]:
        """Every method at every budget that the run can stand for."""
        if self.unit is None:
            return self._whole()
        width, total = self._width, self._units * self._width
        budgets = {n for n in (*_GRID, *extra) if n <= total}
        shapes = {(n // width, width) for n in budgets if not n % width}
        shapes |= {(units, width) for units in _doublings(self._units)}
        if self.unit == "chain":
            shapes |= {(1, n) for n in budgets if n < width}
        outcomes = [o for shape in sorted(shapes) for o in self._subsampled(*shape)]
        if self._own_selection:
            outcomes += (outcome for outcome in self._whole() if outcome.method == "selected")
        caps = [n for n, _ in sorted(shapes) if self.unit == "sample" and n <= _MAX_CAP]
        caps = caps if self._votes else []
        return outcomes + [outcome for cap in caps for outcome in self._stopped(cap)]

    def own(self, share: float = 1.0) -> Outcome:
        """The run's own method, on the budget that is nearest to this share of its whole one."""
        if self.own_method == "selected":
            outcomes = self._whole()
        else:
            units = min(max(round(share * self._units), 1), self._units)
            outcomes = self._subsampled(units, self._width)
        return next(outcome for outcome in outcomes if outcome.method == self.own_method)

    def ratios(self) -> list[Outcome]:
        """The run's own method, for each way to divide a budget into chains."""
        if self.unit != "chain":
            return []
        shapes = [
            (c, length) for c in _doublings(self._units) for length in _doublings(self._width)
        ]
        outcomes = (o for shape in shapes for o in self._subsampled(*shape))
        return sorted((o for o in outcomes if o.method == self.own_method), key=lambda o: o.n)

    def pass_rates(self) -> Array:
        """The share of each problem's candidates that are right, of those that `unbiased` takes."""
        alone = self._counts[self._owners] == 1
        counted = self._rows.candidate & (alone | ~self._rows.stopped_on)
        totals = np.maximum(np.bincount(self._owners, counted), 1)
        rates: Array = np.bincount(self._owners, self._right[:-1] & counted) / totals
        return rates

    def _whole(self) -> list[Outcome]:
        right = defaultdict[str, Array](lambda: np.zeros(self._problems, np.float32))
        right["any_correct"][:] = np.bincount(
            self._owners, self._right[:-1] & self._rows.candidate
        ).astype(bool)
        starts, padded = starts_of(self._counts), np.append(self._candidates, NONE)
        for count in np.unique(self._counts):
            problems = np.flatnonzero(self._counts == count)
            places = starts[problems, None] + np.arange(count) if count else [[-1]] * len(problems)
            for method, winners in self._winners(SampleSets(self._rows, padded[places])):
                right[method][problems] = self._right[winners]
        right["selected"][self._owners[self._rows.selected & self._right[:-1]]] = 1
        cost = self._cost(self._units, self._width)
        n = int(self._counts.max()) if self._labelling else self._strategy["n"]
        return [Outcome(method, n, None, cost, chance) for method, chance in right.items()]

    def _subsampled(self, units: int, length: int) -> list[Outcome]:
        cells = self._cells()[:, :, :length]
        hits = self._right[cells].any(axis=2).sum(axis=1).tolist()
        chances = {count: pass_at_k(self._units, count, units) for count in set(hits)}
        right = defaultdict[str, list[Array]](list)
        right[self._oracle].append(np.array([chances[count] for count in hits]))
        for sets in self._subsets(cells, units, shuffled=units < self._units):
            found = dict(self._winners(SampleSets(self._rows, sets.reshape(-1, units * length))))
            if self.unit == "chain" and self._scored:
                firsts = SampleSets(self._rows, sets.reshape(-1, length)).weighted_vote()
                finals = SampleSets(self._rows, firsts.reshape(-1, units))
                found["weighted_chains"] = finals.weighted_vote()
            for method, winners in found.items():
                right[method].append(self._right[winners].reshape(len(sets), -1).mean(axis=1))

        outcomes, full = [], self._cost(units, length)
        if self._scored and self.unit != "subtree":
            full = full._replace(verifier=self._verifier_cost.of(cells, units))
        for method, parts in right.items():
            verified = self.unit == "subtree" or method in _SCORED
            cost = full if verified else full._replace(verifier=0.0)
            chains = units if self.unit == "chain" else None
            chance = np.concatenate(parts, dtype=np.float32)
            outcomes.append(Outcome(method, units * length, chains, cost, chance))
        return outcomes

    def _stopped(self, cap: int) -> Iterator[Outcome]:
        """The stopping rules, on the vote's own subsets and with its ties, so the two compare."""
        means = defaultdict[str, list[Array]](list)
        for sets in self._subsets(self._cells(), cap, shuffled=True):
            lines = sets.reshape(-1, cap)
            sample_sets, tokens = SampleSets(self._rows, lines), self._generated[lines]
            for method, rule in STOPPING.items():
                drawn = sample_sets.drawn(RULES[rule])
                if cap < self._units:
                    winners = sample_sets.vote(drawn)
                else:
                    stored = np.sort(np.where(drawn, lines, NONE), axis=1)
                    winners = SampleSets(self._rows, stored).vote()
                each = [self._right[winners], drawn.sum(axis=1), (tokens * drawn).sum(axis=1)]
                means[method].append(np.reshape(each, (3, len(sets), -1)).mean(axis=2))
        for method, parts in means.items():
            right, samples, generated = np.concatenate(parts, axis=1)
            cost = self._cost(float(samples.mean()), 1)
            cost = cost._replace(generated=float(generated.mean()), verifier=0.0)
            yield Outcome(method, cap, None, cost, right.astype(np.float32))

    def _winners(self, sample_sets: SampleSets) -> Iterator[tuple[str, Array]]:
        if self._votes:
            yield "majority", sample_sets.vote()
        if self._scored:
            yield "best_of_n", sample_sets.best_score()
        if self._votes and self._scored:
            yield "weighted", sample_sets.weighted_vote()

    def _cells(self) -> Array:
        """The candidates' rows, by problem, unit and place in the unit."""
        shape = (self._problems, self._units, self._width)
        if self.unit != "subtree":
            return self._candidates.reshape(shape)
        unit = self._owners * self._units + self._rows.branch // self._width
        unit = unit[self._candidates]
        cells = np.full((self._problems * self._units, self._width), NONE)
        cells[unit, np.arange(len(unit)) - np.searchsorted(unit, unit)] = self._candidates
        return cells.reshape(shape)

    def _subsets(self, cells: Array, units: int, shuffled: bool) -> Iterator[Array]:
        """Blocks of rows by problem, subset, unit and place. Each shuffle is cut into subsets."""
        cuts = self._units // units
        affordable = max(_SAMPLES_PER_POINT // cells.size, 2)
        rounds = min(affordable, math.ceil(_SUBSETS_PER_PROBLEM / cuts))
        stored = units == 1 or not shuffled
        if stored:
            rounds = 1
        random = np.random.default_rng(0)
        step = max(_BLOCK_CELLS // (rounds * cells[0].size), 1)
        for start in range(0, len(cells), step):
            block = cells[start : start + step]
            order = np.tile(np.arange(self._units), (len(block), rounds, 1))
            order = order if stored else random.permuted(order, axis=2)
            order = order[:, :, : cuts * units].reshape(len(block), -1, units)
            yield block[np.arange(len(block))[:, None, None], order]

    def _cost(self, units: float, length: int) -> Cost:
        rows, share = self._rows, units / self._units
        kept = rows.candidate if self.unit == "sample" else np.ones(len(rows.group), bool)
        if length < self._width:
            kept = self._cells()[:, :, :length].ravel()

        def mean(values: Array) -> float:
            return float(share * values[kept].sum() / self._problems)

        # A labelled solution's prompt tokens are mostly those of its rollouts.
        prompt = math.nan if self._labelling else mean(rows.prompt)
        prompt += (1 - share) * self._read_once()
        return Cost(mean(rows.solution), mean(self._generated), prompt, mean(rows.verifier))

    @cached_property
    def _verifier_cost(self) -> VerifierCost:
        return VerifierCost(self._rows, self._owners)

    def _read_once(self) -> float:
        """Prompt tokens that a problem's first sample computed and the others found cached."""
        first = np.flatnonzero(self._rows.first_turn)
        starts = np.flatnonzero(np.diff(self._owners[first], prepend=-1))
        cached = self._rows.cached[first]
        once = np.maximum.reduceat(cached, starts) - np.minimum.reduceat(cached, starts)
        return float(once.sum(dtype=float)) / self._problems


def _doublings(most: int) -> list[int]:
    return sorted({most, *(2**power for power in range(most.bit_length()))})
