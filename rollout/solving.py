"""One problem from start to finish: the strategy, then grouping, scoring, selection and grading."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, Literal

from rollout.calls import Calls, Journal, Result, Roles, Submit
from rollout.config.run import RunConfig
from rollout.context import Context, review
from rollout.errors import RequestError, RolloutError
from rollout.plugins import is_plugin
from rollout.problems.problem import Problem
from rollout.sample import Sample
from rollout.store.schema import Record, to_table
from rollout.strategies import find_strategy

log = logging.getLogger("rollout")


Stage = Literal["generate", "score", "grade"]
"""Where a run starts. After `generate`, its samples come from an earlier run or from a file."""


@dataclass(frozen=True)
class Task:
    problem: Problem
    replay: Mapping[str, Result] = field(default_factory=dict)
    """Results that need no request, by key: from the journal, or from an earlier run."""
    reused: frozenset[str] = frozenset()
    """Those of the keys that an earlier run paid for."""
    stored: Sequence[Sample] | None = None
    """Samples made before, which stand in for the strategy."""


@dataclass(frozen=True)
class Failure:
    problem_id: str
    error: str
    """The exception's class."""
    message: str


@dataclass(frozen=True)
class Solved:
    problem_id: str
    samples: list[Sample]

    def __reduce__(self) -> tuple[Any, ...]:
        """Samples travel as tuples, which are far quicker to pickle and to load."""
        return _solved, (self.problem_id, list(map(_sample_fields, self.samples)))


_sample_fields = attrgetter(*(each.name for each in fields(Sample)))


def _solved(problem_id: str, samples: list[tuple[Any, ...]]) -> Solved:
    return Solved(problem_id, [Sample(*values) for values in samples])


class Solver:
    def __init__(self, config: RunConfig, stage: Stage = "generate") -> None:
        self._config = config
        self._roles = Roles(config)
        self._strategy = find_strategy(config.strategy.name) if stage == "generate" else None
        self._scores = config.verifier is not None and stage != "grade"
        self._method = config.strategy.select
        if self._method == "auto":
            self._method = "weighted" if config.verifier else "vote"

    async def solve(self, task: Task, submit: Submit, record: Journal) -> Solved | Failure:
        """Whatever goes wrong fails this problem alone, and never becomes a label."""
        problem = task.problem
        calls = Calls(f"{self._config.seed} {problem.id}", submit, record, task.replay)
        try:
            return Solved(problem.id, await self._samples(task, calls))
        except (Exception, asyncio.CancelledError) as error:
            if (running := asyncio.current_task()) and running.cancelling():
                raise
            if not isinstance(error, RolloutError):
                log.exception("problem %s failed", problem.id)
            return Failure(problem.id, type(error).__name__, str(error))
        finally:
            calls.close()

    async def _samples(self, task: Task, calls: Calls) -> list[Sample]:
        if self._strategy and self._config.needs_gold and task.problem.gold is None:
            raise RequestError("the strategy needs a gold answer, and the problem has no gold")
        ctx = Context(task.problem, self._config, self._roles, calls, task.reused)
        if self._strategy is not None:
            returned = await self._strategy.function(ctx, self._config.strategy)
            if not isinstance(returned, list | tuple):
                raise RequestError("a strategy must return the list of samples to select from")
            for sample in returned:
                ctx.keep(sample).candidate = sample.kind == "solution"
        for sample in task.stored or ():
            ctx.keep(sample)
        samples = ctx.samples
        if not samples:
            raise RequestError("the strategy made no samples")

        solutions = [sample for sample in samples if sample.kind == "solution"]
        reviewing = review(calls, task.problem, solutions)
        if self._scores and any(s.score_status is None for s in solutions):
            await asyncio.gather(reviewing, ctx.score(solutions))
        else:
            await reviewing
        candidates = [sample for sample in solutions if sample.candidate]
        chosen = self._config.strategy.choose(candidates, self._method)
        for sample in samples:
            sample.selected, sample.trace, sample.step_ends = sample is chosen, None, ()
        if is_plugin(
            self._config.strategy.name
        ):  # A field of the wrong type would stop the writer.
            to_table([Record(task.problem, samples)])
        return samples
