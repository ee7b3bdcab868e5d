"""The `strategy` section. A strategy with settings of its own subclasses `StrategyConfig`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from rollout.base.checks import one_of, within
from rollout.core.sample import Sample
from rollout.core.selection import METHODS

MAX_N = 65_536


@dataclass(frozen=True)
class Needs:
    """What a strategy asks of a run. It is checked before any model loads."""

    verifier: bool = False
    gold: bool = False
    """Without this, `ctx.grade` raises."""
    continuation: bool = False
    """It continues the generator's unfinished text, which not every endpoint can do."""
    rollouts: int = 0
    """How many times it has the completer continue from one step of a finished solution."""
    parallel: bool = False
    """It samples one prompt several times, which is pointless with greedy decoding."""
    prompts: tuple[str, ...] = ()
    teacher: bool = False
    """It asks the teacher, if the run has one."""


@dataclass(frozen=True)
class Bounds:
    """The most that one problem can cost."""

    requests: int
    solutions: int
    """Generated text, in whole solutions of the greatest length."""


@dataclass(frozen=True)
class Structure:
    """How a strategy's samples relate. A run stores it, so reading a run needs none of its code.

    The default claims nothing, and a report shows such a run as one point at its whole cost.
    """

    independent: str | None = None
    """What is drawn without regard to the rest, so that a report may take fewer of them.

    `sample`: each candidate. `chain`: the `width` candidates whose positions start alike.
    `subtree`: all that grows from `width` consecutive children of the root.
    """
    width: int = 1
    """How much of `n` each of those takes."""
    revises: bool = False
    """A position is a chain and then a turn, and each turn sees the attempts before it."""
    labels_steps: bool = False
    """A solution's cost includes rollouts that only label it."""
    infers_labels: bool = False
    """It takes the steps before a right answer to be good, without measuring them."""

    def __post_init__(self) -> None:
        one_of("independent", self.independent, ("sample", "chain", "subtree"))
        within("width", self.width, 1, 1 if self.independent == "sample" else MAX_N)


@dataclass(frozen=True)
class StrategyConfig:
    name: str = "best_of_n"
    n: int = 8
    select: str = "auto"
    """`auto` is `weighted` when the run has a verifier, and otherwise `vote`."""

    def __post_init__(self) -> None:
        within("n", self.n, 1, MAX_N)
        one_of("select", self.select, ("auto", *METHODS))

    def resolve(self) -> Self:
        """Read any file that the settings name, so that its content is stored and fingerprinted."""
        return self

    def check(self, fingerprint: Mapping[str, Any]) -> None:
        """Raise `UsageError` if the strategy does not suit the rest of the resolved run."""

    def needs(self) -> Needs:
        return Needs(parallel=self.n > 1)

    def step_defaults(self) -> dict[str, Any]:
        """The keys of `steps` that a new run gets unless the user sets them."""
        return {}

    def bounds(self, steps: int) -> Bounds:
        """For solutions of at most `steps` steps."""
        return Bounds(self.n, self.n)

    def opening_prompt(self) -> tuple[str, dict[str, str]]:
        """The template of a problem's first request, and its fields, for `plan` to show."""
        return "solve", {}

    def structure(self) -> Structure:
        # This class is also the config of best-of-N, which has no settings of its own.
        return Structure(independent="sample" if self.name == StrategyConfig.name else None)

    def first_samples(self) -> int:
        """How many of best-of-N's samples it may draw, so that `reuse` can supply them."""
        return self.n if self.structure().independent == "sample" else 0

    def method(self, has_scores: bool) -> str:
        """`select`, with `auto` settled."""
        if self.select != "auto":
            return self.select
        return "weighted" if has_scores else "vote"

    def choose(self, candidates: Sequence[Sample], method: str) -> Sample | None:
        """Select among what the strategy returned, once that is grouped and scored."""
        return METHODS[method](candidates)
