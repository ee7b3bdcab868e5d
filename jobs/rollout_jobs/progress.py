"""A run's progress on standard error: live on a terminal, and plain lines anywhere else."""

import contextlib
import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from rollout.config.run import GENERATOR_ROLES
from rollout_actors.driver.driver import Progress
from rollout_actors.driver.rates import TokenRates
from rollout_jobs.console import Console
from rollout_jobs.streams import guarded_streams

if TYPE_CHECKING:
    from rollout.training.output import TrainingProgress

_LINE_SECONDS = 10.0
_TELLING_SHARE, _TELLING_PROBLEMS = 0.05, 20
"""Before that much is done, a time left would only mislead."""


class ProgressDisplay:
    def __init__(self, simulated: bool, samples: int | None = None, votes: bool = True) -> None:
        """`samples` is how many are to be generated, where the strategy fixes that."""
        self._simulated, self._samples, self._votes = simulated, samples, votes
        self._began = time.monotonic()
        self._console = Console(stderr=True, soft_wrap=True)
        self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._shown = contextlib.ExitStack()
        self._rates = TokenRates()
        self._first_work: tuple[float, Progress] | None = None
        self._printed = -_LINE_SECONDS
        self._token_rates: dict[str, float] = {}

    def __enter__(self) -> "ProgressDisplay":
        if self._console.is_terminal:
            self._shown.enter_context(self._live)
            # The display takes over both streams, and would obey the codes in what they are given.
            self._shown.enter_context(guarded_streams())
        return self

    def __exit__(self, *error: object) -> None:
        self._shown.close()

    def update(self, progress: Progress) -> None:
        now = time.monotonic()
        self._measure(now, progress)
        lines = [", ".join(parts) for parts in self._describe(now, progress) if parts]
        if self._console.is_terminal:
            done = max(
                (progress.done + progress.failed) / (progress.total or 1), self._drawn(progress)
            )
            bar = ProgressBar(1, done, width=60, pulse=bool(_loading(progress)))
            # The display would otherwise cut each line at the terminal's edge.
            text = Text("\n" + "\n".join(lines), no_wrap=False, overflow="fold")
            self._live.update(Group(bar, text), refresh=True)
        elif now - self._printed >= _LINE_SECONDS:
            self._printed = now
            self._console.print(Text("; ".join(lines)))

    def _measure(self, now: float, progress: Progress) -> None:
        rates = self._rates.update(now, progress)
        self._token_rates = rates if self._first_work else {}  # A rate takes two readings.
        if self._first_work is None or _loading(progress):
            self._first_work = (now, progress)  # Loading says nothing of the time left.

    def _drawn(self, progress: Progress) -> float:
        """The share of the samples that are done, or 0 where their number is not fixed."""
        return min(_samples(progress) / self._samples, 1) if self._samples else 0

    def _seconds_left(self, now: float, progress: Progress) -> float | None:
        assert self._first_work is not None
        began, at_first = self._first_work
        earlier, tally = at_first.done + at_first.failed, progress.tally
        worked: float = progress.done + progress.failed - earlier
        work = progress.total - earlier
        if drawn := self._drawn(progress):
            share = max(drawn, worked / (work or 1))
            if share < _TELLING_SHARE:
                return None
            # Part-done samples count for nothing so far. By their tokens they count for too much,
            # since the samples that have ended are the short ones.
            if self._samples and (length := progress.pools["generator"].request_tokens):
                share = (share + min(max(progress.tokens / length / self._samples, share), 1)) / 2
            return (1 - share) * (now - began) / share
        if worked < max(min(_TELLING_PROBLEMS, work * _TELLING_SHARE), 1):
            return None
        if tally.generated_tokens:  # Many problems are part done, and their tokens show how far.
            by_tokens = progress.tokens * tally.problems / tally.generated_tokens
            worked = max(worked, min(by_tokens, (worked + 3 * work) / 4))
        return (work - worked) * (now - began) / worked

    def _describe(self, now: float, progress: Progress) -> list[list[str]]:
        tally = progress.tally
        problems = [f"{progress.done:,} of {progress.total:,} problems"]
        if progress.failed:
            problems.append(f"{progress.failed:,} failed")
        if progress.tokens:
            of = f" of {self._samples:,}" if self._samples else ""
            problems += [f"{_samples(progress):,}{of} samples", f"{progress.tokens:,} tokens"]
        problems.append(f"{timedelta(seconds=round(now - self._began))} spent")
        if left := round(self._seconds_left(now, progress) or 0):
            problems.append(f"about {timedelta(seconds=left)} left")
        if self._simulated:
            problems.append("simulated")

        pools = [f"loading the {role}" for role in _loading(progress)]
        for role, pool in progress.pools.items():
            if role != "grader" and not pool.loading:
                replicas = f"{pool.ready} ready"
                if pool.starting:
                    replicas += f" + {pool.starting} starting"
                rate = f" {self._token_rates[role]:,.0f} tokens/s" if self._token_rates else ""
                pools.append(f"{role}{rate} ({replicas})")

        quality = []
        if tally.graded:
            right = tally.selected if self._votes or tally.scored else tally.one_sample
            quality.append(f"accuracy {right / tally.graded:.1%}")
        if tally.solutions:
            quality.append(f"cut off {tally.cut_off / tally.solutions:.1%}")
        if tally.undecided:
            quality.append(f"undecided {tally.undecided / tally.solutions:.1%}")
        if tally.unscored:
            quality.append(f"unscored {tally.unscored / (tally.scored + tally.unscored):.1%}")
        if labels := tally.good_steps + tally.bad_steps:
            quality.append(f"{labels:,} step labels ({tally.good_steps / labels:.0%} good)")
        return [problems, pools, quality]


def _loading(progress: Progress) -> list[str]:
    if not progress.pools:
        return ["models"]
    return [role for role, pool in progress.pools.items() if pool.loading]


def _samples(progress: Progress) -> int:
    pools = (progress.pools.get(role) for role in GENERATOR_ROLES)
    return sum(sum(pool.served) for pool in pools if pool)


class TrainingDisplay:
    def resuming(self, step: int) -> None:
        print(f"resuming from step {step:,}", file=sys.stderr)

    def waiting(self, seconds: float) -> None:
        print(f"waiting for the first step, {seconds:,.0f} s", file=sys.stderr)

    def update(self, progress: "TrainingProgress") -> None:
        step, steps = progress.step, progress.steps
        left = timedelta(seconds=round(progress.seconds * (steps - step) / step))
        loss = progress.loss or 0
        print(f"step {step:,} of {steps:,}, {left} left; loss {loss:.4f}", file=sys.stderr)
