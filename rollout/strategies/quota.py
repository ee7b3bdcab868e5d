"""Samples until a problem has the right and wrong solutions that a dataset needs of it.

The samples are best-of-N's first ones, and the decision is taken in order of position, so it
favours neither short samples nor fast replicas.
"""

from dataclasses import dataclass, field

from rollout.base.checks import BadValue, within
from rollout.config.strategy import MAX_N, Needs, StrategyConfig
from rollout.context.context import Context
from rollout.core.pass_rate import STOPPED_ON
from rollout.core.sample import AFTER_STOP, Sample


@dataclass(frozen=True)
class QuotaConfig(StrategyConfig):
    n: int = 16
    """The cap."""
    right: int = 1
    """How many different right solutions to draw."""
    wrong: int = 0
    """How many different wrong ones, for preference pairs."""
    wave: int = 1
    """The fewest samples to draw at once. Above 1, it buys speed with samples that go unused."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within("right", self.right, 0, MAX_N)
        within("wrong", self.wrong, 0, MAX_N)
        within("wave", self.wave, 1, MAX_N)
        wanted = self.right + self.wrong
        if not wanted:
            raise BadValue("right", "with no right and no wrong solution, nothing would be drawn")
        if wanted > self.n:
            raise BadValue("n", f"{self.n} samples cannot fill a quota of {wanted}; raise it")

    def needs(self) -> Needs:
        return Needs(gold=True, parallel=self.n > 1)

    def first_samples(self) -> int:
        return self.n


@dataclass
class _Found:
    """The different texts so far. Only whole, judged solutions can go into a dataset."""

    right: set[str] = field(default_factory=set)
    wrong: set[str] = field(default_factory=set)

    def add(self, sample: Sample) -> None:
        if sample.finish_reason == "stop" and sample.verdict in ("correct", "wrong"):
            texts = self.right if sample.correct else self.wrong
            texts.add(" ".join(sample.output.split()))

    def lacking(self, cfg: QuotaConfig) -> int:
        return max(cfg.right - len(self.right), 0) + max(cfg.wrong - len(self.wrong), 0)


async def quota(ctx: Context, cfg: QuotaConfig) -> list[Sample]:
    """Each wave is what the quota is sure to take."""
    samples, found = list[Sample](), _Found()
    while (drawn := len(samples)) < cfg.n:
        wanted = max(found.lacking(cfg), cfg.wave)
        wave = await ctx.sample(min(wanted, cfg.n - drawn), start=drawn)
        await ctx.grade(wave)
        samples += wave
        for used, sample in enumerate(wave, drawn + 1):
            found.add(sample)
            if not found.lacking(cfg):
                sample.notes += (STOPPED_ON,)
                for unused in samples[used:]:
                    unused.notes += (AFTER_STOP,)
                return samples[:used]
    return samples
