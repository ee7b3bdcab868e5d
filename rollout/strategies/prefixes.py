"""The measured value of solutions' prefixes. One that several solutions share is measured once."""

import asyncio
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from rollout.base.hashing import digest
from rollout.context.context import Context
from rollout.core.replies import concludes
from rollout.core.sample import Sample
from rollout.core.selection import pass_at_k
from rollout.errors import RequestError


@dataclass
class Counts:
    rollouts: int = 0
    successes: int = 0
    truncated: int = 0
    ungraded: int = 0
    wrong: list[Sample] = field(default_factory=list)

    def add(self, rollout: Sample, given: int = 0) -> None:
        """Count a rollout that was `given` that many steps."""
        if rollout.verdict == "no_gold":
            raise RequestError("the problem has no gold answer, so its steps cannot be labelled")
        self.rollouts += 1
        if rollout.cut_off:
            self.truncated += 1
        elif (outcome := _outcome(rollout, given)) is None:
            self.ungraded += 1
        elif outcome:
            self.successes += 1

    @property
    def label(self) -> bool | None:
        """Whether any rollout succeeded. None if a cut-off, empty or ungraded one might have."""
        if self.successes:
            return True
        return False if self.decided else None

    @property
    def decided(self) -> bool:
        return not self.truncated and not self.ungraded

    @property
    def graded(self) -> int:
        return self.rollouts - self.truncated - self.ungraded


def is_wrong(rollout: Sample, given: int = 0) -> bool:
    """Whether the model itself failed, and no limit, engine or grader."""
    return _outcome(rollout, given) is False


def _outcome(rollout: Sample, given: int) -> bool | None:
    """Whether it succeeded. None if it was cut off, empty or left ungraded."""
    return None if rollout.cut_off or _is_empty(rollout, given) else rollout.correct


def _is_empty(rollout: Sample, given: int) -> bool:
    """It has no response, or added nothing to a prefix that is not yet a whole, right solution."""
    added_nothing = len(rollout.steps) <= given
    is_solved = rollout.correct and concludes(rollout.text)
    return not rollout.text.strip() or (added_nothing and not is_solved)


def waves(rollouts: int, hard: bool, searched: bool) -> list[range]:
    """The rollouts of a prefix that go at once. For a hard label, a success ends the waves.

    One at a time costs the least. But a search waits for each probe, and would leave the batch
    empty, so there each wave is twice the one before, and the last takes the remainder too.
    """
    if not hard:
        return [range(rollouts)]
    starts = list(range(rollouts))
    if searched:
        starts = [2**wave - 1 for wave in range((rollouts + 1).bit_length() - 1)]
    return [range(start, end) for start, end in itertools.pairwise([*starts, rollouts])]


class _Probe(NamedTuple):
    counts: asyncio.Task[Counts]
    success: asyncio.Future[None]
    """Done at the first success, while other rollouts may still run."""


class Prefixes:
    def __init__(self, ctx: Context, rollouts: int, hard: bool, search: str) -> None:
        self._ctx, self._hard = ctx, hard
        self._searched, self._keep_wrong = search != "all", search == "omega"
        self._waves = waves(rollouts, hard, self._searched)
        self._keys: dict[Sample, list[str]] = {}
        self._owners: dict[str, Sample] = {}
        self._probes: dict[str, _Probe] = {}

    def add(self, solution: Sample) -> None:
        """The first solution added with a prefix seeds its rollouts, whichever asks first."""
        assert solution.trace is not None
        keys, start = [""], 0
        for end in solution.step_ends[:-1]:
            keys.append(digest(keys[-1], solution.trace.text[start:end]))
            start = end
        self._keys[solution] = keys
        for key in keys:
            self._owners.setdefault(key, solution)

    async def measure(self, solution: Sample, steps: int) -> Counts:
        """Roll out from the first `steps` steps, which must not be all of them."""
        return await self._probe(solution, steps).counts

    async def first_wrong(self, solution: Sample, right: int = 0) -> list[int]:
        """Binary search of a wrong solution whose first `right` steps hold. Gives the probes."""
        wrong, probes = len(solution.steps), []
        while wrong - right > 1:
            probes.append(middle := (right + wrong) // 2)
            probe = self._probe(solution, middle)
            await asyncio.wait(probe, return_when=asyncio.FIRST_COMPLETED)
            label = probe.counts.result().label if probe.counts.done() else True
            if label is None:
                break
            right, wrong = (middle, wrong) if label else (right, middle)
        return probes

    async def finish(self) -> None:
        """Wait for the rollouts that a search has left behind, so that no count depends on time."""
        await asyncio.gather(*(probe.counts for probe in self._probes.values()))

    def write_labels(self, solution: Sample, prover_k: int | None) -> None:
        """Store what is known of each step. The last step's one rollout is the solution itself."""
        probes = [self._probes.get(key) for key in self._keys[solution]]
        before, *counts = [probe.counts.result() if probe else None for probe in probes]
        if solution.steps:
            counts.append(last := Counts())
            last.add(solution)
        solution.step_rollouts = [c.rollouts if c else None for c in counts]
        solution.step_successes = [c.successes if c else None for c in counts]
        solution.step_truncated = [c.truncated if c else None for c in counts]
        solution.step_ungraded = [c.ungraded if c else None for c in counts]
        measured = [c.label if c else None for c in counts]
        solution.step_labels = labels = _fill_in(measured, counts) if self._searched else measured
        pairs = zip(labels, measured, strict=True)
        solution.step_inferred = [label is not None and own is None for label, own in pairs]
        if not self._hard:
            solution.step_values = [_value(c, 1) for c in counts]
        if prover_k:
            values = [_value(c, prover_k) for c in (before, *counts)]
            solution.step_advantages = [
                None if old is None or new is None else new - old
                for old, new in itertools.pairwise(values)
            ]

    def _probe(self, solution: Sample, steps: int) -> _Probe:
        key = self._keys[solution][steps]
        if key not in self._probes:
            success = asyncio.get_running_loop().create_future()
            counting = self._count(self._owners[key], steps, success)
            self._probes[key] = _Probe(asyncio.create_task(counting), success)
        return self._probes[key]

    async def _count(self, owner: Sample, steps: int, success: asyncio.Future[None]) -> Counts:
        async def roll_out(indices: range) -> list[Sample]:
            rollouts = await self._ctx.roll_out(owner, steps, indices)
            await self._ctx.grade(rollout for rollout in rollouts if not rollout.cut_off)
            for rollout in rollouts:
                owner.pay_for(rollout)  # What a judge has cost.
            if any(_outcome(rollout, steps) for rollout in rollouts) and not success.done():
                success.set_result(None)
            return rollouts

        counts = Counts()
        for wave in self._waves:
            # A search moves on at the first success, so it has each rollout graded as it ends.
            groups = [range(i, i + 1) for i in wave] if self._searched else [wave]
            for rollout in itertools.chain(*await asyncio.gather(*map(roll_out, groups))):
                counts.add(rollout, steps)
                if self._keep_wrong and is_wrong(rollout, steps):
                    counts.wrong.append(rollout)
            if counts.successes:
                break
        return counts


def _value(counts: Counts | None, k: int) -> float | None:
    if counts is None or not counts.decided:
        return None
    if k == 1:
        return counts.successes / counts.rollouts
    return pass_at_k(counts.rollouts, counts.successes, min(k, counts.rollouts))


def _fill_in(labels: list[bool | None], counts: list[Counts | None]) -> list[bool | None]:
    """A step before a good one is good, and a step after a bad one is bad, unless both hold."""
    last_good = max((i for i, label in enumerate(labels) if label), default=-1)
    first_bad = min((i for i, label in enumerate(labels) if label is False), default=len(labels))
    filled = list(labels)
    for step, measured in enumerate(counts):
        if measured:
            continue
        before_a_good_step, after_a_bad_step = step < last_good, step > first_bad
        if before_a_good_step and not after_a_bad_step:
            filled[step] = True
        elif after_a_bad_step and not before_a_good_step:
            filled[step] = False
    return filled
