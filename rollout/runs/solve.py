"""One problem from start to finish: the strategy, then grouping, scoring, selection and grading."""

import asyncio
import logging

from rollout.base.errors import RequestError, RolloutError
from rollout.base.plugins import is_plugin
from rollout.config.run import RunConfig
from rollout.context.calls import Calls, Journal, Roles, Submit
from rollout.context.context import Context, review
from rollout.core.outcome import Failure, Solved, Stage, Task
from rollout.core.sample import Sample
from rollout.store.schema import Record, to_table
from rollout.strategies import find_strategy

log = logging.getLogger("rollout")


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
