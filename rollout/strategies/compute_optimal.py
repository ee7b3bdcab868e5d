"""Probes a problem's difficulty, then runs what a policy names for it (Snell et al., 2024)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from rollout.base.checks import BadValue, within
from rollout.config.fields import operational
from rollout.config.fingerprint import differences
from rollout.config.strategy import MAX_N, Bounds, Needs, StrategyConfig
from rollout.context.context import Context
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.strategies import find_strategy, policy


@dataclass(frozen=True)
class ComputeOptimalConfig(StrategyConfig):
    """`n` is the budget: on average, a problem costs about what best-of-n would."""

    policy: str | None = operational(None)
    """The policy's file. Resolving the config copies it into `probe`, `edges` and `choices`."""
    probe: int = 0
    edges: tuple[float, ...] = ()
    choices: tuple[dict[str, Any], ...] = ()
    sweep: tuple[dict[str, Any], ...] = operational(())
    """The strategies that a sweep compares. A list of values stands for each of them."""
    max_probe: int = operational(4)
    bins: int = operational(5)

    def __post_init__(self) -> None:
        super().__post_init__()
        within("max_probe", self.max_probe, 1, MAX_N)
        within("bins", self.bins, 1, 100)
        if self.choices or self.edges:
            policy.Allocation(self.probe, self.edges, self.choices)
        elif self.probe:
            raise BadValue("probe", "the policy sets it; to limit it, set strategy.max_probe")

    @property
    def is_fitted(self) -> bool:
        return bool(self.policy or self.choices)

    @cached_property
    def strategies(self) -> list[StrategyConfig]:
        """One for each bin."""
        return [policy.configure(choice, "choices") for choice in self.choices]

    def resolve(self) -> Self:
        if not self.is_fitted:
            raise UsageError("strategy.policy: not set; `rollout sweep` fits a policy")
        if not self.policy:
            return self
        fitted = policy.read_policy(self.policy)
        if self.n not in fitted.budgets:
            known = ", ".join(map(str, fitted.budgets))
            raise UsageError(f"strategy.n: {self.policy} has the budgets {known}, but not {self.n}")
        return replace(self, **vars(fitted.budgets[self.n]))

    def check(self, fingerprint: Mapping[str, Any]) -> None:
        fitted_for = self.policy and policy.read_policy(self.policy).fitted_for
        if fitted_for and (changed := differences(fitted_for, policy.conditions(fingerprint))):
            raise UsageError(
                f"strategy.policy: {self.policy} was fitted for other models or settings; set "
                "these back, or fit another with `rollout sweep`:\n  " + "\n  ".join(changed)
            )

    def needs(self) -> Needs:
        each = [strategy.needs() for strategy in self.strategies]
        return Needs(
            verifier=any(needs.verifier for needs in each),
            continuation=any(needs.continuation for needs in each),
            parallel=self.probe > 1 or any(needs.parallel for needs in each),
            prompts=tuple(sorted({name for needs in each for name in needs.prompts})),
        )

    def bounds(self, steps: int) -> Bounds:
        each = [strategy.bounds(steps) for strategy in self.strategies]
        requests = max((bounds.requests for bounds in each), default=0)
        solutions = max((bounds.solutions for bounds in each), default=0)
        return Bounds(self.probe + requests, self.probe + solutions)

    def choose(self, candidates: Sequence[Sample], method: str) -> Sample | None:
        """As the strategy of the problem's bin does."""
        if not candidates:
            return None
        level = candidates[0].difficulty_bin
        assert level is not None
        strategy = self.strategies[level - 1]
        if self.select == "auto" and strategy.select != "auto":
            method = strategy.select
        return strategy.choose(candidates, method)


async def compute_optimal(ctx: Context, cfg: ComputeOptimalConfig) -> list[Sample]:
    """The probe's samples stay in the running, and start any strategy that draws whole ones."""
    probe = await ctx.probe(cfg.probe)
    await ctx.group(probe)
    if ctx.has_verifier:
        await ctx.score(probe)
    level = policy.difficulty_bin(policy.predicted_pass_rate(probe, ctx.has_verifier), cfg.edges)
    strategy = cfg.strategies[level - 1]
    found = await find_strategy(strategy.name).function(ctx, strategy)

    notes = (f"bin={level}", f"choice={policy.describe(cfg.choices[level - 1])}")
    for sample in ctx.samples:
        sample.difficulty_bin = level
        sample.notes += (*notes, "probe") if sample in probe else notes
    return list(dict.fromkeys([*probe, *found]))
