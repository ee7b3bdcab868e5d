"""All that a strategy may do: generate, score, group and grade.

Every sample made here is stored and its tokens are counted, whether or not the strategy returns it.
"""

import asyncio
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from rollout.base.errors import RequestError
from rollout.base.hashing import digest
from rollout.config.run import RunConfig
from rollout.context.calls import Calls, GeneratorRole, Roles, score_key
from rollout.core.control_tokens import written_control
from rollout.core.generation import Completion, Sampling
from rollout.core.grading import Graded, GradeRequest, Grouped, GroupRequest, Output, ReviewRequest
from rollout.core.messages import Message, as_messages
from rollout.core.problem import Problem, Solution
from rollout.core.reasoning import awaited_closing, dissect, is_thinking
from rollout.core.sample import Kind, Position, Sample
from rollout.core.scoring import ScoreRequest, Scores
from rollout.core.selection import in_order
from rollout.core.steps import locate_steps
from rollout.core.trace import Trace
from rollout.prompts import fill

_MAX_BLANK_STEPS = 8


class Context:
    def __init__(
        self,
        problem: Problem,
        config: RunConfig,
        roles: Roles,
        calls: Calls,
        reused: Collection[str] = (),
    ) -> None:
        self._problem, self._config, self._roles, self._calls = problem, config, roles, calls
        self._reused = reused
        self._needs = config.strategy.needs()
        self._samples: dict[Position, Sample] = {}
        self._probe: list[Sample] = []

        self.problem = problem.text
        self.messages = problem.messages or self.conversation(self.prompt("solve"))
        """The conversation that asks for a solution."""
        self.root = Sample((), kind="step", prompt=self.messages, length_tokens=0, trace=Trace())
        """The empty solution, from which a search starts. It is not stored."""
        self.has_completer = config.completer is not None
        self.has_teacher = config.teacher is not None
        self.has_verifier = config.verifier is not None

    @property
    def samples(self) -> list[Sample]:
        """Everything stored so far, in order of position."""
        return in_order(self._samples.values())

    def parent(self, sample: Sample) -> Sample:
        return self._samples[sample.parent] if sample.parent else self.root

    def prompt(self, name: str, **values: str) -> str:
        """A template that the strategy's `needs` lists, filled in with the problem and `values`."""
        return fill(self._config.prompts[name], problem=self.problem, **values)

    def conversation(self, text: str) -> tuple[Message, ...]:
        """A new conversation: the system prompt, if the run has one, and a user's turn."""
        if "system" in self._config.prompts:
            return (Message("system", self.prompt("system")), Message("user", text))
        return (Message("user", text),)

    def hinted(self) -> tuple[Message, ...]:
        """`messages`, with the `hinted_problem` prompt for the problem. It gives away the gold."""
        if not self._needs.gold or self._problem.gold is None:
            raise RequestError("a hint needs a gold answer, and a strategy with Needs(gold=True)")
        *earlier, (role, asked) = self.messages
        before, problem, after = asked.rpartition(self.problem)
        if not problem:
            problem, after = asked, ""
        hinted = fill(
            self._config.prompts["hinted_problem"], problem=problem, answer=self._problem.gold
        )
        return (*earlier, Message(role, before + hinted + after))

    async def sample(self, n: int, start: int = 0) -> list[Sample]:
        """Independent whole solutions. Sample i is the same whatever `n` is."""
        drawn = self._probe[start : start + n]
        rest = [(index,) for index in range(start + len(drawn), start + n)]
        return drawn + await self.ask(self.messages, rest)

    async def probe(self, n: int) -> list[Sample]:
        """The first n samples, drawn ahead of a strategy that is yet to be chosen.

        `sample` hands them out again at no cost, and a search numbers its first steps after them.
        """
        self._probe = await self.sample(n)
        return list(self._probe)

    async def ask(
        self,
        messages: Sequence[Message | Mapping[str, str]],
        positions: Sequence[Position],
        *,
        parent: Sample | None = None,
        kind: Kind = "solution",
        origin: str = "sample",
        reserve: int = 0,
        teacher: bool = False,
    ) -> list[Sample]:
        """One whole reply to `messages` at each of `positions`, which no other sample may have.

        Raises `ContextOverflow` unless the prompt leaves more than `reserve` tokens of room.
        """
        role = self._roles.teacher if teacher else self._roles.generator
        prompt = as_messages(messages)
        above = (parent and parent.position) or None
        samples = [Sample(at, above, kind, origin, prompt=prompt) for at in positions]
        await self._complete(samples, role, prompt, Trace(tokenizer=role.tokenizer), reserve)
        return [self.keep(sample) for sample in samples]

    async def extend(
        self,
        parent: Sample,
        branches: int | Iterable[int],
        *,
        steps: int | None = 1,
        tokens: int | None = None,
        greedy: bool = False,
    ) -> list[Sample]:
        """Children of an unfinished sample, each longer by `steps` steps or else finished.

        Those that add no step to it come back as one. `branches` is how many, or their indices.
        `steps=None` runs to the end of the solution, or
        for `tokens` tokens if that is given.
        """
        if parent.finished:
            raise ValueError(f"sample {parent.id} is finished and cannot be extended")
        target = None if steps is None else len(parent.steps) + steps
        rule = self._config.steps
        at_limit = bool(target and rule.max_count and target >= rule.max_count)
        target = None if at_limit else target
        sampling = replace(self._roles.generator.sampling, max_new_tokens=tokens)
        sampling = replace(sampling, temperature=0.0) if greedy else sampling
        indices = range(branches) if isinstance(branches, int) else branches
        if parent is self.root:
            indices = [len(self._probe) + index for index in indices]
        children = await asyncio.gather(*(self._grow(parent, i, target, sampling) for i in indices))
        for child in children:
            if at_limit and child.steps and rule.separator in child.steps[-1]:
                child.notes += ("depth_limit",)
        # A parent that only had its turn left to end is one solution, not one for each branch.
        ended = [c for c in children if c.finished and parent.steps and c.steps == parent.steps]
        for copy in ended[1:]:
            ended[0].pay_for(copy)
            children.remove(copy)
        return [self.keep(child) for child in children]

    def append(self, parent: Sample, branch: int, step: str, *, finished: bool = False) -> Sample:
        """A child whose step the strategy wrote itself, such as one line of a list of proposals."""
        assert parent.trace is not None
        text = parent.trace.text + step.strip() + ("" if finished else self._config.steps.separator)
        child = Sample((*parent.position, branch), parent.position or None, prompt=parent.prompt)
        child.kind, child.origin = "solution" if finished else "step", "proposal"
        child.finish_reason = "stop" if finished else "pause"
        child.text, child.steps, child.trace = text, (*parent.steps, step.strip()), Trace(text)
        child.step_ends = (*parent.step_ends, len(text))
        return self.keep(child)

    def supplied(self) -> list[Sample]:
        """The solutions that came with the problem, stored as samples."""
        return [self._supply(*entry) for entry in enumerate(self._problem.solutions)]

    async def roll_out(self, solution: Sample, steps: int, indices: Iterable[int]) -> list[Sample]:
        """Have the completer finish `solution` from its first `steps` steps.

        Rollouts are many, so they are stored only if kept. `solution` pays for them either way.
        """
        assert solution.trace is not None and solution.prompt is not None
        role, end = self._roles.completer, solution.step_ends[steps - 1] if steps else 0
        rollouts = [
            Sample((*solution.position, steps, index), solution.position, origin="rollout")
            for index in indices
        ]
        start = solution.trace.read_by(role.tokenizer).cut(end)
        await self._complete(rollouts, role, solution.prompt, start)
        for rollout in rollouts:
            solution.pay_for(rollout)
            rollout.prompt = solution.prompt
            assert rollout.trace is not None
            text, opened = rollout.trace.text, rollout.trace.opened
            rest = self._config.steps.split(text, opened, start=end, own=self._roles.tags)
            rollout.steps = (*solution.steps[:steps], *(step.text for step in rest))
            rollout.step_ends = (*solution.step_ends[:steps], *(step.end for step in rest))
        return rollouts

    def keep(self, sample: Sample) -> Sample:
        if not sample.position:
            raise RequestError("the strategy returned ctx.root, which is no sample")
        if self._samples.setdefault(sample.position, sample) is not sample:
            raise RequestError(f"the strategy made two samples at position {sample.id}")
        return sample

    async def score(self, samples: Iterable[Sample]) -> None:
        """Set `score`, `step_scores` and `score_status`. The verifier reads only new steps."""
        if self._config.verifier is None:
            raise RequestError("the strategy scores samples, but the run has no verifier.model")
        started: dict[str, asyncio.Future[Scores]] = {}
        waiting = []
        for sample in samples:
            if sample.score_status is None and not sample.steps:
                sample.score_status = "empty"
            if sample.score_status is None:
                request = self._score_request(sample)
                key = score_key(self._roles.verifier, request)
                waiting.append((sample, key, key not in started))
                started[key] = started.get(key) or self._calls.start("verifier", request, key)
        for sample, key, pays in waiting:
            scores = await started[key]
            if scores.step_scores is not None and len(scores.step_scores) != len(sample.steps):
                raise RequestError("the verifier did not give exactly one score for each step")
            sample.score_status, sample.score = scores.status, scores.score
            sample.step_scores = scores.step_scores
            sample.verifier_tokens = scores.tokens if pays else 0
            sample.verifier_cached_tokens = scores.cached_tokens if pays else 0

    async def group(self, samples: Iterable[Sample]) -> None:
        """Set `answer` and `answer_group`, without the gold. Groups are numbered anew each call."""
        if ordered := in_order(samples):
            grouped = await self._calls.start(
                "grader", GroupRequest(_outputs(ordered), self.problem)
            )
            _set_groups(ordered, grouped)

    async def grade(self, samples: Iterable[Sample]) -> None:
        """Set `verdict` and `correct`. Only for a strategy whose `needs` declares the gold."""
        if not self._needs.gold:
            raise RequestError("the strategy called ctx.grade without declaring Needs(gold=True)")
        if ungraded := [sample for sample in samples if sample.verdict is None]:
            request = GradeRequest(self._problem, _outputs(ungraded))
            _set_grades(ungraded, await self._calls.start("grader", request))

    async def _complete(
        self,
        samples: list[Sample],
        role: GeneratorRole,
        prompt: tuple[Message, ...],
        start: Trace,
        reserve: int = 0,
    ) -> None:
        places = [sample.id for sample in samples]
        offsets = self._needs.rollouts > 0
        sampling = replace(role.sampling, reserve=reserve) if reserve else role.sampling
        started = self._calls.generate(role, prompt, start.prefix(), sampling, places, offsets)
        for sample, (key, future) in zip(samples, started, strict=True):
            sample.trace, sample.length_tokens = start, None if start.text else 0
            self._advance(sample, key, await future, role.sampling.stop)

    async def _grow(
        self, parent: Sample, branch: int, target: int | None, sampling: Sampling
    ) -> Sample:
        assert parent.trace is not None and parent.prompt is not None
        role, rule = self._roles.generator, self._config.steps
        child = Sample((*parent.position, branch), parent.position or None, prompt=parent.prompt)
        child.trace, child.length_tokens = (
            parent.trace.read_by(role.tokenizer),
            parent.length_tokens,
        )
        blank = 0
        for turn in itertools.count():
            pauses: tuple[str, ...] = (rule.separator,)
            closing = None
            if target is None or blank >= _MAX_BLANK_STEPS:
                pauses = ()
            elif not rule.reasoning and is_thinking(
                child.trace.text, child.trace.opened, role.tags
            ):
                pauses, closing = (), awaited_closing(child.trace.text, role.tags)
            [(key, future)] = self._calls.generate(
                role,
                parent.prompt,
                child.trace.prefix(),
                replace(sampling, stop=sampling.stop + pauses),
                [f"{child.id}/{turn}"],
                closing=closing,
            )
            completion = await future
            self._advance(child, key, completion, sampling.stop, settled=len(parent.steps))
            blank = 0 if completion.text.strip() else blank + 1
            if child.finished or target is None or len(child.steps) >= target:
                break
        child.kind = "solution" if child.finished else "step"
        return child

    def _advance(
        self,
        sample: Sample,
        key: str,
        completion: Completion,
        endings: tuple[str, ...],
        settled: int = 0,
    ) -> None:
        """Add a completion to a sample: its text, its steps and its cost."""
        assert sample.trace is not None
        before, trace = len(sample.trace.text), sample.trace.plus(completion)
        sample.finish_reason = completion.finish
        for ending in endings:
            if (found := trace.text.find(ending, max(0, before - len(ending) + 1))) >= 0:
                trace, sample.finish_reason = trace.cut(found), "stop"
        sample.request_key = digest(sample.request_key, key) if sample.request_key else key
        sample.charge(completion, reused=key in self._reused)
        self._write(sample, trace, settled)

    def _write(self, sample: Sample, trace: Trace, settled: int = 0) -> None:
        sample.trace, own = trace, self._roles.tags
        (sample.reasoning, sample.text), sample.markup = dissect(trace.text, trace.opened, own)
        sample.special_token = written_control(sample.text, trace.controls, own)
        steps = self._config.steps.split(
            trace.text, trace.opened, paused=not sample.finished, settled=settled, own=own
        )
        sample.steps, sample.step_ends = zip(*steps, strict=True) if steps else ((), ())

    def _supply(self, index: int, solution: Solution) -> Sample:
        sample = Sample((index,), origin="supplied", prompt=self.messages)
        sample.finish_reason = "stop" if solution.finished else "length"
        self._write(sample, Trace(solution.text, solution.opened, controls=solution.controls))
        if solution.steps is not None:
            steps = locate_steps(solution.text, solution.steps)
            sample.steps, sample.step_ends = zip(*steps, strict=True) if steps else ((), ())
        return self.keep(sample)

    def _score_request(self, sample: Sample) -> ScoreRequest:
        parent = self._samples.get(sample.parent or ())
        known: tuple[float, ...] = ()
        if parent and not parent.finished and parent.steps == sample.steps[: len(parent.steps)]:
            known = parent.step_scores or ()
        return ScoreRequest(self.problem, sample.steps, sample.finish_reason == "stop", known)


async def review(calls: Calls, problem: Problem, solutions: Sequence[Sample]) -> None:
    """Group solutions that are in order of position, and grade those that have no verdict."""
    if solutions:
        ungraded = tuple(i for i, sample in enumerate(solutions) if sample.verdict is None)
        request = ReviewRequest(problem, _outputs(solutions), ungraded)
        grouped, graded = await calls.start("grader", request)
        _set_groups(solutions, grouped)
        _set_grades([solutions[index] for index in ungraded], graded)


def _set_groups(samples: Iterable[Sample], grouped: Iterable[Grouped]) -> None:
    for sample, result in zip(samples, grouped, strict=True):
        sample.answer, sample.answer_group = result


def _set_grades(samples: Iterable[Sample], graded: Iterable[Graded]) -> None:
    for sample, result in zip(samples, graded, strict=True):
        sample.answer, sample.answer_rule, sample.verdict, sample.correct = result


def _outputs(samples: Iterable[Sample]) -> tuple[Output, ...]:
    return tuple(Output(s.text, s.finish_reason == "stop", s.special_token) for s in samples)
