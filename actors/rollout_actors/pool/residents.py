"""Which searches a pool's caches have room for. No I/O.

Between its rounds a search holds nothing, but its next round will read the same text again. With
too many searches, each pushes out the others' text, and every step computes its prefix anew. So the
youngest wait, until the older ones leave room.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from rollout.core.generation import Completion
from rollout.core.scoring import ScoreRequest, Scores
from rollout_actors.pool.replica_state import PendingRequest

_ROUNDS_KEPT = 1.5
"""A cache drops what was used longest ago. A round's text must last until the next has begun."""
_LONGEST_STEP = 256
"""A longer one, such as a whole reasoning, takes far longer to write than to read again."""
ABSENT_SECONDS = 30.0
"""A search that is busy elsewhere for so long gives up its room, or it could idle the GPUs."""


@dataclass(slots=True)
class _Search:
    cohort: object = None
    added: int = 0
    """The tokens that its latest round has computed so far."""
    added_before: int = 0
    tokens: int = 0
    """What it needs of a cache."""
    absent_seconds: float = 0.0


class Residents:
    def __init__(self) -> None:
        self._searches: dict[int, _Search] = {}
        """By their problems' priority."""
        self._tokens = 0

    def observe(self, pending: PendingRequest, result: object) -> None:
        """A text that the model has ended is not worth keeping."""
        request = pending.request
        if type(result) is Completion and result.finish == "pause":
            start = result.prompt_tokens
            computed = start - (result.cached_tokens or 0) + result.generated_tokens
        elif type(result) is Scores and isinstance(request, ScoreRequest) and not request.finished:
            start, computed = result.cached_tokens, result.tokens
        else:
            return
        if (search := self._searches.get(pending.affinity.priority)) is None:
            search = self._searches[pending.affinity.priority] = _Search()
        if search.cohort is not pending.cohort:
            search.cohort, search.added, search.added_before = pending.cohort, 0, search.added
        search.added += min(computed, _LONGEST_STEP)
        tokens = start + int(_ROUNDS_KEPT * max(search.added, search.added_before))
        self._tokens += tokens - search.tokens
        search.tokens, search.absent_seconds = tokens, 0.0

    def expire(self, seconds: float, running: Iterable[PendingRequest], cache_tokens: int) -> None:
        """So much time has passed. A search that waits for room is not absent."""
        if (first_waiting := self.first_without_room(cache_tokens)) == math.inf:
            return
        present = {pending.affinity.priority for pending in running}
        for priority, search in list(self._searches.items()):
            if priority < first_waiting and priority not in present:
                search.absent_seconds += seconds
                if search.absent_seconds >= ABSENT_SECONDS:
                    self.forget(priority)

    def forget(self, priority: int) -> bool:
        """Whether the problem was one of them."""
        if search := self._searches.pop(priority, None):
            self._tokens -= search.tokens
        return search is not None

    def first_without_room(self, cache_tokens: int) -> float:
        """The priority from which on problems must wait. The oldest search never does."""
        first, tokens = math.inf, self._tokens
        for priority in sorted(self._searches, reverse=True)[:-1] if tokens > cache_tokens else ():
            first, tokens = priority, tokens - self._searches[priority].tokens
            if tokens <= cache_tokens:
                break
        return first
