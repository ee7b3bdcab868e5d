"""When to try again after replicas fail to start, and when to give up. No I/O."""

FIRST_ROUNDS = 2
MAX_DELAY_SECONDS = 60.0


class StartBackoff:
    """A model that has never loaded gets two rounds of tries. One that has is most likely meeting
    an outage of the hub or of S3, and gets `patience` seconds. Replicas launched together are one
    round, however many of them fail."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._rounds = 0
        self._first_failure = self._last_round = self._not_before = float("-inf")
        self.was_ready = False
        self.hopeless: str | None = None
        """The cause, once the tries are used up."""

    def ready(self) -> None:
        self.was_ready = True
        self._rounds = 0
        self.hopeless = None

    def failed(self, now: float, launched: float, cause: str, final: bool = False) -> None:
        """`final` means that the same settings would fail again."""
        if final and not self.was_ready:
            self.hopeless = cause
        if launched < self._last_round:
            return
        if not self._rounds:
            self._first_failure = now
        self._rounds += 1
        self._last_round = now
        self._not_before = now + min(2.0 ** min(self._rounds, 10), MAX_DELAY_SECONDS)
        waited = now - self._first_failure
        if waited >= self._patience if self.was_ready else self._rounds >= FIRST_ROUNDS:
            self.hopeless = cause

    def may_launch(self, now: float) -> bool:
        return now >= self._not_before
