"""What a pool reports of itself."""

from dataclasses import dataclass, field

from rollout.core.generation import Completion
from rollout.core.scoring import Scores
from rollout.serving import Usage


@dataclass
class PoolStats:
    """Counts are since the run began."""

    ready: int = 0
    starting: int = 0
    queued: int = 0
    running: int = 0
    tokens: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    retries: int = 0
    deaths: int = 0
    gpu_seconds: float = 0.0
    gpus: float = 0.0
    """Held now."""
    request_seconds: float = 0.0
    request_tokens: float = 0.0
    """Of a generator's recent requests, on average."""
    served: list[int] = field(default_factory=list)
    parameters: int | None = None
    context: int | None = None
    """The least that any replica has held."""
    loading: bool = False
    """It has never had a replica ready."""

    @property
    def cache_hits(self) -> float:
        return self.cached_tokens / self.prompt_tokens if self.prompt_tokens else 0.0

    def count(self, result: object, seconds: float, is_budgeted: bool = False) -> int:
        """Gives the tokens that the result took to generate or to score."""
        if type(result) is Completion:
            self.prompt_tokens += result.prompt_tokens
            self.cached_tokens += result.cached_tokens or 0
            self._average(result.generated_tokens, seconds)
            return result.generated_tokens
        if type(result) is Scores:
            self.prompt_tokens += result.tokens + result.cached_tokens
            self.cached_tokens += result.cached_tokens
            if is_budgeted:
                self._average(result.tokens, seconds)
            return result.tokens
        return 0

    def _average(self, tokens: int, seconds: float) -> None:
        weight = 1 / 32 if self.request_tokens else 1
        self.request_seconds += weight * (seconds - self.request_seconds)
        self.request_tokens += weight * (tokens - self.request_tokens)


def usage_of(reply: object) -> Usage:
    """The cost of a cancelled request, which may have ended before its replica heard of that."""
    if isinstance(reply, Completion):
        return Usage(reply.prompt_tokens, reply.generated_tokens, reply.cached_tokens)
    if isinstance(reply, Scores):
        return Usage(reply.tokens + reply.cached_tokens, 0, reply.cached_tokens)
    return reply if isinstance(reply, Usage) else Usage()
