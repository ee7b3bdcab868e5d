"""Settings of the simulated engines."""

from dataclasses import dataclass

from rollout.base.checks import within
from rollout.config.fields import added, operational


@dataclass(frozen=True)
class SimulatedGeneratorConfig:
    step_error: float = 0.2
    """The chance that a step goes wrong. A solution that has gone wrong never recovers."""
    agreement: float = 0.3
    """The chance that a wrong step makes that step's most tempting mistake."""
    thinking_tokens: int = 0
    thinking_spread: float = 0.0
    """The sigma of a log-normal factor on `thinking_tokens`, for long-tailed lengths."""
    loop_rate: float = added(0.0, before=0.0)
    """The chance that a solution, in place of ending, repeats the right answer for ever."""
    token_seconds: float = operational(0.0)
    kv_tokens: int | None = operational(None)

    def __post_init__(self) -> None:
        within("step_error", self.step_error, 0, 1)
        within("agreement", self.agreement, 0, 1)
        within("thinking_tokens", self.thinking_tokens, 0, 1_000_000)
        within("thinking_spread", self.thinking_spread, 0, 3)
        within("loop_rate", self.loop_rate, 0, 1)
        within("token_seconds", self.token_seconds, 0)
        within("kv_tokens", self.kv_tokens, 1)


@dataclass(frozen=True)
class SimulatedVerifierConfig:
    noise: float = 1.0
    """The sigma of the normal noise on a logit of +2 for a right prefix and -2 for a wrong one."""
    token_seconds: float = operational(0.0)

    def __post_init__(self) -> None:
        within("noise", self.noise, 0, 100)
        within("token_seconds", self.token_seconds, 0)
