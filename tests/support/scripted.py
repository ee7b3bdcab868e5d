"""Runs one problem through a strategy, against engines whose every answer the test has written."""

import asyncio
from dataclasses import dataclass, field, replace

from rollout.base.hashing import hash63
from rollout.config.settings import read_settings
from rollout.core.generation import Completion
from rollout.core.outcome import Failure, Task
from rollout.core.problem import Problem
from rollout.core.scoring import Scores
from rollout.grading.grader import GraderEngine
from rollout.loading.load import load
from rollout.prompts import read_templates
from rollout.runs.solve import Solver
from rollout.serving import Usage

PROBLEM = Problem("p", "What is it?", "7")


@dataclass
class Outcome:
    result: object = None
    requests: dict = field(default_factory=dict)
    """Generation requests, by their place in the tree."""
    scored: list = field(default_factory=list)

    @property
    def rows(self):
        assert not isinstance(self.result, Failure), self.result
        return {sample.id: sample for sample in self.result.samples}

    def ids(self, condition):
        return [sample_id for sample_id, sample in self.rows.items() if condition(sample)]

    @property
    def selected(self):
        return self.ids(lambda sample: sample.selected)


@dataclass
class Submitted:
    future: asyncio.Future
    is_running = True

    def withdraw(self):
        return asyncio.ensure_future(asyncio.sleep(0, Usage()))


def solve(*settings, says, scores=None, problem=PROBLEM):
    """`says` maps each place that may be asked to the reply; an unexpected request fails.

    A reply is its text, which pauses if it ends in a stop string, or a `Completion`, or a function
    of the request. `scores` maps a step's text to its score.
    """
    config = load(read_settings([*settings, *["verifier.engine=simulated"] * bool(scores)]))
    names = ("system", "solve", *config.strategy.needs().prompts)
    config = replace(config, prompts=read_templates(names, config.prompts))
    places = {hash63(f"{place} {config.seed} {problem.id}"): place for place in says}
    outcome, grader = Outcome(), GraderEngine(config.grader)

    async def serve(role, request):
        if role == "grader":
            return await grader.run(request)
        if role == "verifier":
            outcome.scored.append(request)
            values = tuple(scores[step] for step in request.steps)
            if None in values:
                return Scores("too_long", None, None, 0)
            return Scores("scored", values[-1], values, len(values) - len(request.known))
        place = places[request.seed]
        outcome.requests[place] = request
        reply = says[place](request) if callable(says[place]) else says[place]
        if asyncio.iscoroutine(reply):
            reply = await reply
        if isinstance(reply, Completion):
            return reply
        finish = "pause" if reply.endswith(request.sampling.stop) else "stop"
        return Completion(reply, finish, prompt_tokens=10, generated_tokens=len(reply.split()))

    async def main():
        def submit(role, request):
            return Submitted(asyncio.ensure_future(serve(role, request)))

        try:
            return await Solver(config).solve(Task(problem), submit, lambda key, result: None)
        finally:
            await grader.close()

    outcome.result = asyncio.run(main())
    return outcome


def boxed(answer):
    return f"\\boxed{{{answer}}}"


def cut_off(text, **fields):
    return Completion(text, "length", 10, len(text.split()), **fields)
