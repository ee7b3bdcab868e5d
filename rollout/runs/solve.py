"""One problem from start to finish: the strategy, then grouping, scoring, selection and grading."""

import asyncio
import logging
from dataclasses import replace
from functools import partial

from rollout.base.plugins import is_plugin
from rollout.config.run import RunConfig
from rollout.config.verifier import VerifierConfig
from rollout.context.bill import Bill
from rollout.context.calls import Calls, Journal, Submit
from rollout.context.context import Context
from rollout.context.judging import Judging
from rollout.context.model_judge import ModelJudge
from rollout.context.roles import GeneratorRole, Roles
from rollout.context.tree import Tree
from rollout.context.verdicts import Verdicts
from rollout.core.outcome import Failure, Solved, Stage, Task
from rollout.core.sample import Sample
from rollout.errors import RequestError, RolloutError
from rollout.grading.graders import grader_identity
from rollout.runs.gold_check import is_left_to_judge
from rollout.store.schema import Record, to_shard
from rollout.strategies import find_strategy

log = logging.getLogger("rollout")


class Solver:
    def __init__(self, config: RunConfig, stage: Stage = "generate") -> None:
        self._config = config
        self._roles = Roles(config)
        self._strategy = find_strategy(config.strategy.name) if stage == "generate" else None
        self._is_users = self._strategy is not None and is_plugin(config.strategy.name)
        self._scores = config.verifier is not None and stage != "grade"
        self._method = config.strategy.method(has_scores=config.verifier is not None)
        self._asked = config.verifier or VerifierConfig()
        self._costly = grader_identity(config.grader) if config.grader.is_costly else None
        self._judge = None
        if config.judge and stage != "score":
            self._judge = GeneratorRole("judge", config.judge)

    async def solve(self, task: Task, submit: Submit, record: Journal) -> Solved | Failure:
        """Whatever goes wrong fails this problem alone, and never becomes a label."""
        problem = task.problem
        if task.ungraded and not is_left_to_judge(self._config, problem):
            task = replace(task, problem=replace(problem, gold=None))
        try:
            return Solved(problem.id, await self._samples(task, submit, record))
        except GeneratorExit:
            raise
        except (
            BaseException
        ) as error:  # A user's strategy may call sys.exit, or fail a pytest check.
            if (running := asyncio.current_task()) and running.cancelling():
                raise
            if not isinstance(error, RolloutError):
                log.exception("problem %s failed", problem.id)
            return Failure(problem.id, type(error).__name__, str(error))

    async def _samples(self, task: Task, submit: Submit, record: Journal) -> list[Sample]:
        tree = Tree()
        bill = Bill(task.replay, task.reused)
        scope = f"{self._config.seed} {task.problem.id}"
        new_calls = partial(Calls, scope, submit, record, task.replay, bill, task.refused_before)
        # The strategy's calls end with it, so that a task which it leaves behind can start nothing.
        async with new_calls() as calls:
            await self._run_strategy(task, calls, tree)
        for sample in task.stored or ():
            tree.keep(sample)
        samples = tree.samples
        async with new_calls() as calls:
            await self._select(samples, self._judging(task, calls, tree))

        # Built-in strategies cancel nothing, and their rows must not depend on what a crash left.
        if self._is_users and (cancelled := bill.remainder(samples)):
            samples.append(cancelled)
        if not samples:
            raise RequestError("the strategy made no samples")
        for sample in samples:
            sample.trace = None
            sample.step_ends = ()
            if sample.verdict == "unanswered" and (sample.may_be_cut_off or not sample.finished):
                sample.correct = None  # It might have gone on to the right answer.
        if self._is_users:  # A field of the wrong type would stop the writer.
            to_shard([Record(task.problem, samples)])
        return samples

    def _judging(self, task: Task, calls: Calls, tree: Tree) -> Judging:
        problem, grader, judge = task.problem, self._config.grader, None
        if self._judge:
            has_prose_gold = task.ungraded and problem.gold is not None
            alone = grader.name == "judge" or has_prose_gold
            judge = ModelJudge(grader, self._judge, problem, alone, task.replay)
            problem = replace(problem, gold=None) if alone else problem
        verdicts = Verdicts(problem, calls, self._costly, judge)
        verifier, abridged = self._roles.verifier, self._config.abridged_keys
        return Judging(task.problem, verifier, self._asked, calls, tree, verdicts, abridged)

    async def _run_strategy(self, task: Task, calls: Calls, tree: Tree) -> None:
        if self._strategy is None:
            return
        judging = self._judging(task, calls, tree)
        ctx = Context(task.problem, self._config, self._roles, calls, tree, judging, task.reused)
        returned = await self._strategy.function(ctx, self._config.strategy)
        if not isinstance(returned, list | tuple):
            raise RequestError("a strategy must return the list of samples to select from")
        for sample in returned:
            tree.keep(sample).candidate = sample.kind == "solution"
        await calls.settle()
        tree.tokens.drop_outdated()

    async def _select(self, samples: list[Sample], judging: Judging) -> None:
        solutions = [sample for sample in samples if sample.kind == "solution"]
        reviewing = judging.review(solutions)
        if self._scores and any(s.score_status is None for s in solutions):
            await asyncio.gather(reviewing, judging.score(solutions))
        else:
            await reviewing
        candidates = [sample for sample in solutions if sample.candidate]
        chosen = self._config.strategy.choose(candidates, self._method)
        for sample in samples:
            sample.selected = sample is chosen
