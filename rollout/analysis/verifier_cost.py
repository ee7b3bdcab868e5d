"""What the verifier would have computed for only some of a problem's samples.

That is more than their share. Equal solutions are scored once, and the problem's own text is read
once, so a smaller set must pay for what it had from the others.
"""

import numpy as np

from rollout.analysis.rows import Array, Rows, starts_of
from rollout.core.selection import pass_at_k


class VerifierCost:
    def __init__(self, rows: Rows, owners: Array) -> None:
        self._computed = rows.verifier
        paid = rows.verifier != 0

        # A copy has no tokens, and the very score of the row that paid for it.
        order = np.lexsort((~paid, rows.score, owners))
        other = (np.diff(rows.score[order], prepend=-1) != 0) | (
            np.diff(owners[order], prepend=-1) != 0
        )
        begins = paid[order] | other
        self._payer = np.empty_like(order)
        self._payer[order] = order[begins][np.cumsum(begins) - 1]

        # The row that found least in the cache computed what the typical row found there.
        payers = np.flatnonzero(paid)
        payers = payers[np.lexsort((rows.verifier_cached[payers], owners[payers]))]
        counts = np.unique(owners[payers], return_counts=True)[1]
        self._first, typical = payers[starts_of(counts)], payers[starts_of(counts) + counts // 2]
        self._shared = rows.verifier_cached[typical] - rows.verifier_cached[self._first]

    def of(self, cells: Array, units: int) -> float:
        """The mean per problem for `units` at random. `cells` is by problem, unit and place."""
        payers = np.sort(self._payer[cells], axis=2)
        holders = np.bincount(
            payers[np.diff(payers, axis=2, prepend=-1) != 0], minlength=len(self._payer)
        )
        chances = np.zeros(cells.shape[1] + 1)
        for count in np.flatnonzero(np.bincount(holders)).tolist():
            chances[count] = pass_at_k(cells.shape[1], count, units)
        drawn = chances[holders]
        total = (self._computed * drawn).sum() + (self._shared * (1 - drawn[self._first])).sum()
        return float(total / len(cells))
