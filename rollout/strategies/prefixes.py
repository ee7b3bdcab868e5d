"""The measured value of solutions' prefixes. One that several solutions share is measured once."""

import asyncio
import itertools
from dataclasses import dataclass, field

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
        elif rollout.correct is None or _is_empty(rollout, given):
            self.ungraded += 1
        elif rollout.correct:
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
    return rollout.correct is False and not rollout.cut_off and not _is_empty(rollout, given)


def _is_empty(rollout: Sample, given: int) -> bool:
    """It has no response, or added nothing to a prefix that is not yet a whole, right solution."""
    added_nothing = len(rollout.steps) <= given
    is_solved = rollout.correct and concludes(rollout.text)
    return not rollout.text.strip() or (added_nothing and not is_solved)


class Prefixes:
    def __init__(self, ctx: Context, rollouts: int, hard: bool, keep_wrong: bool) -> None:
        self._ctx, self._rollouts, self._hard, self._keep_wrong = ctx, rollouts, hard, keep_wrong
        self._keys: dict[Sample, list[str]] = {}
        self._owners: dict[str, Sample] = {}
        self._measured: dict[str, asyncio.Task[Counts]] = {}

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
        key = self._keys[solution][steps]
        if key not in self._measured:
            self._measured[key] = asyncio.create_task(self._roll_out(self._owners[key], steps))
        return await self._measured[key]

    async def first_wrong(self, solution: Sample, right: int = 0) -> list[int]:
        """Binary search of a wrong solution whose first `right` steps hold. Gives the probes."""
        wrong, probes = len(solution.steps), []
        while wrong - right > 1:
            probes.append(middle := (right + wrong) // 2)
            label = (await self.measure(solution, middle)).label
            if label is None:
                break
            right, wrong = (middle, wrong) if label else (right, middle)
        return probes

    def write_labels(self, solution: Sample, infer: bool, prover_k: int | None) -> None:
        """Store what is known of each step. The last step's one rollout is the solution itself."""
        tasks = [self._measured.get(key) for key in self._keys[solution]]
        before, *counts = [task.result() if task else None for task in tasks]
        if solution.steps:
            counts.append(last := Counts())
            last.add(solution)
        solution.step_rollouts = [c.rollouts if c else None for c in counts]
        solution.step_successes = [c.successes if c else None for c in counts]
        solution.step_truncated = [c.truncated if c else None for c in counts]
        solution.step_ungraded = [c.ungraded if c else None for c in counts]
        measured = [c.label if c else None for c in counts]
        solution.step_labels = labels = _fill_in(measured, counts) if infer else measured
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

    async def _roll_out(self, owner: Sample, steps: int) -> Counts:
        counts = Counts()
        while counts.rollouts < self._rollouts and not (self._hard and counts.successes):
            end = counts.rollouts + 1 if self._hard else self._rollouts
            rollouts = await self._ctx.roll_out(owner, steps, range(counts.rollouts, end))
            await self._ctx.grade(rollout for rollout in rollouts if not rollout.cut_off)
            for rollout in rollouts:
                counts.add(rollout, steps)
                if self._keep_wrong and is_wrong(rollout, steps):
                    counts.wrong.append(rollout)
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
