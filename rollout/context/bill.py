"""All that one problem has spent, so that its rows can be made to add up to it."""

from collections.abc import Collection, Mapping, Sequence

from rollout.core.generation import Completion
from rollout.core.outcome import Result
from rollout.core.sample import CANCELLED, Sample
from rollout.core.scoring import Scores


class Bill:
    def __init__(self, replay: Mapping[str, Result], reused: Collection[str]) -> None:
        self._unasked = {key: result for key, result in replay.items() if key not in reused}
        """Paid for before a crash. A strategy that races may not ask for all of it again."""
        self._prompt = self._cached = self._generated = 0
        self._verifier = self._verifier_cached = 0
        self.uncounted = False
        """Whether an engine could not say what a cancelled request had generated."""

    def add(self, result: Result) -> None:
        if isinstance(result, Completion):
            self._prompt += result.prompt_tokens
            self._cached += result.cached_tokens or 0
            self._generated += result.generated_tokens
        elif isinstance(result, Scores):
            self._verifier += result.tokens
            self._verifier_cached += result.cached_tokens

    def add_replayed(self, key: str, result: Result) -> None:
        self._unasked.pop(key, None)
        self.add(result)

    def remainder(self, samples: Sequence[Sample]) -> Sample | None:
        """An empty row, after the others, for whatever no sample pays for."""
        while self._unasked:
            self.add(self._unasked.popitem()[1])

        def unpaid(spent: int, *columns: str) -> int:
            paid = sum(getattr(sample, column) or 0 for sample in samples for column in columns)
            return max(0, spent - paid)

        last = max((sample.position[0] for sample in samples), default=-1)
        row = Sample((last + 1,), kind="auxiliary", origin=CANCELLED)
        row.prompt_tokens = unpaid(self._prompt, "prompt_tokens", "judge_prompt_tokens")
        row.cached_tokens = unpaid(self._cached, "cached_tokens")
        row.generated_tokens = unpaid(self._generated, "generated_tokens", "judge_generated_tokens")
        if verifier_tokens := unpaid(self._verifier, "verifier_tokens"):
            row.verifier_tokens = verifier_tokens
            row.verifier_cached_tokens = unpaid(self._verifier_cached, "verifier_cached_tokens")
        if self.uncounted:
            row.generated_tokens = None
        return row if self.uncounted or row.generated_tokens or row.verifier_tokens else None
