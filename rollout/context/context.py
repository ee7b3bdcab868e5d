"""All that a strategy may do: generate, score, group and grade.

Every sample made here is stored and its tokens are counted, whether or not the strategy returns it.
Cancelling a call cancels its requests, and stores the samples that it had finished.
"""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from rollout.config.run import RunConfig
from rollout.context.calls import Calls, has_result
from rollout.context.generating import Generating
from rollout.context.judging import Judging
from rollout.context.roles import Roles
from rollout.context.tree import Tree
from rollout.core.messages import Message, as_messages
from rollout.core.pass_rate import STOPPED_ON
from rollout.core.problem import Problem, Solution
from rollout.core.reasoning import is_thinking, split_reasoning
from rollout.core.replies import is_no_reply
from rollout.core.sample import DEPTH_LIMIT, NO_REPLY, Kind, Position, Sample
from rollout.core.selection import in_order
from rollout.core.steps import locate_steps
from rollout.core.trace import Trace
from rollout.errors import RequestError
from rollout.prompts import conversation_for, prompt_for


class Context:
    def __init__(
        self,
        problem: Problem,
        config: RunConfig,
        roles: Roles,
        calls: Calls,
        tree: Tree,
        judging: Judging,
        reused: Collection[str] = (),
    ) -> None:
        self._problem = problem
        self._config = config
        self._roles = roles
        self._calls = calls
        self._tree = tree
        self._needs = config.strategy.needs()
        offsets = self._needs.rollouts > 0
        self._generating = Generating(config, roles, calls, tree.tokens, reused, offsets)
        self._judging = judging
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
        return self._tree.samples

    def parent(self, sample: Sample) -> Sample:
        return self._tree[sample.parent] if sample.parent else self.root

    def prompt(self, name: str, **values: str) -> str:
        """A template that the strategy's `needs` lists, filled in with the problem and `values`."""
        return prompt_for(self._problem, self._config.prompts[name], **values)

    def conversation(self, text: str) -> tuple[Message, ...]:
        """A new conversation: the system prompt, if the run has one, and a user's turn."""
        return conversation_for(self._problem, self._config.prompts, text)

    def hinted(self) -> tuple[Message, ...]:
        """`messages`, with the `hinted_problem` prompt for the problem. It gives away the gold."""
        if not self._needs.gold or self._problem.gold is None:
            raise RequestError("a hint needs a gold answer, and a strategy with Needs(gold=True)")
        *earlier, (role, asked) = self.messages
        before, problem, after = asked.rpartition(self.problem)
        if not problem:
            problem, after = asked, ""
        hinted = self.prompt("hinted_problem", problem=problem, answer=self._problem.gold)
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
        prompt = self.messages if messages is self.messages else as_messages(messages)
        above = (parent and parent.position) or None
        asked = (role, prompt, above, kind, origin)
        samples = [
            self._tree.salvaged(at, asked) or Sample(at, above, kind, origin, prompt=prompt)
            for at in positions
        ]
        new = [sample for sample in samples if sample.trace is None]
        start = Trace(tokenizer=role.tokenizer)
        with self._calls.in_progress:
            try:
                await self._generating.complete(new, role, prompt, start, reserve)
            except BaseException:
                for sample in new:
                    if sample.trace is not None:
                        self._tree.salvage(sample, asked)
                raise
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
        `steps=None` runs to the end of the solution, or for `tokens` tokens if that is given.
        """
        return await self.extend_each({parent: branches}, steps=steps, tokens=tokens, greedy=greedy)

    async def extend_each(
        self,
        families: Mapping[Sample, int | Iterable[int]],
        *,
        steps: int | None = 1,
        tokens: int | None = None,
        greedy: bool = False,
    ) -> list[Sample]:
        """`extend` for several parents, each with its branches. It costs less than a call each."""
        sampling = self._roles.generator.sampling
        if tokens is not None:
            sampling = replace(sampling, max_new_tokens=tokens)
        if greedy:
            sampling = replace(sampling, temperature=0.0)
        # A child that takes several requests would wait for its slowest sibling at each.
        cohort = object() if steps in (1, None) else None
        planned = []
        for parent, branches in families.items():
            if parent.finished:
                raise ValueError(f"sample {parent.id} is finished and cannot be extended")
            target = None
            if steps is not None and not self._reaches_limit(parent, steps):
                target = parent.step_count + steps
            indices = range(branches) if isinstance(branches, int) else branches
            if parent is self.root:
                indices = [len(self._probe) + index for index in indices]
            grow = self._generating.growing(parent, target, sampling, cohort)
            planned.append((parent, grow, indices))
        growing = {
            parent: [asyncio.create_task(grow(index)) for index in indices]
            for parent, grow, indices in planned
        }
        tasks = [task for family in growing.values() for task in family]
        with self._calls.in_progress:
            try:
                await self._calls.gather(tasks)
            except BaseException:
                for task in tasks:
                    task.cancel()
                for child in self._children(growing, steps):
                    self._tree.salvage(child)
                raise
        return [self.keep(child) for child in self._children(growing, steps)]

    def append(self, parent: Sample, branch: int, step: str, *, finished: bool = False) -> Sample:
        """A child whose step the strategy wrote itself, such as one line of a list of proposals."""
        assert parent.trace is not None
        text = parent.trace.text + step.strip() + ("" if finished else self._config.steps.separator)
        child = Sample((*parent.position, branch), parent.position or None, prompt=parent.prompt)
        child.kind = "solution" if finished else "step"
        child.origin = "proposal"
        child.finish_reason = "stop" if finished else "pause"
        child.text = text
        child.trace = Trace(text)
        child.steps = (*parent.steps, step.strip())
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
        role = self._roles.completer
        end = solution.step_ends[steps - 1] if steps else 0
        rollouts = [
            Sample((*solution.position, steps, index), solution.position, origin="rollout")
            for index in indices
        ]
        start = solution.trace.read_by(role.tokenizer).cut(end)
        tags = self._roles.tags
        # A model that does not think never closes another's thinking: it just answers.
        is_foreign = solution.trace.tokenizer != role.tokenizer or solution.markup is None
        in_thinking = end > 0 and is_thinking(start.text, start.opened, tags)
        may_not_close = is_foreign and in_thinking and not role.tags
        earlier = solution.token_data if role is self._roles.generator else None
        await self._generating.complete(rollouts, role, solution.prompt, start, earlier=earlier)
        for rollout in rollouts:
            solution.pay_for(rollout)
            rollout.prompt = solution.prompt
            rollout.thinking_cut |= solution.thinking_cut and end > 0 and not in_thinking
            assert rollout.trace is not None
            text = rollout.trace.text
            opened = rollout.trace.opened
            if may_not_close and not rollout.cut_off and is_thinking(text, opened, tags):
                rollout.reasoning = split_reasoning(text[:end], opened, tags).reasoning
                rollout.text, rollout.markup = text[end:].strip(), None
            if is_no_reply(text[end:]):
                rollout.notes += (NO_REPLY,)  # Or the prefix's last number would be its answer.
            rest = self._config.steps.split(text, opened, start=end, earlier=steps, own=tags)
            rollout.steps = (*solution.steps[:steps], *(step.text for step in rest))
            rollout.step_ends = (*solution.step_ends[:steps], *(step.end for step in rest))
        return rollouts

    def keep(self, sample: Sample) -> Sample:
        return self._tree.keep(sample)

    async def score(self, samples: Iterable[Sample]) -> None:
        """Set `score`, `step_scores` and `score_status`. The verifier reads only new steps."""
        if self._config.verifier is None:
            raise RequestError("the strategy scores samples, but the run has no verifier.model")
        await self._judging.score(samples)

    async def group(self, samples: Iterable[Sample]) -> None:
        """Set `answer` and `answer_group`, without the gold. Groups are numbered anew each call."""
        await self._judging.group(in_order(samples))

    async def grade(self, samples: Iterable[Sample]) -> None:
        """Set `verdict` and `correct`. Only for a strategy whose `needs` declares the gold."""
        if not self._needs.gold:
            raise RequestError("the strategy called ctx.grade without declaring Needs(gold=True)")
        await self._judging.grade(samples)

    def _reaches_limit(self, parent: Sample, steps: int | None) -> bool:
        most = self._config.steps.max_count
        return bool(steps is not None and most and parent.step_count + steps >= most)

    def _children(
        self, growing: Mapping[Sample, Iterable[asyncio.Task[Sample]]], steps: int | None
    ) -> Iterator[Sample]:
        """Those that are done. It notes any whose last step took in the rest, at `max_count`."""
        for parent, tasks in growing.items():
            children = [task.result() for task in tasks if has_result(task)]
            for child in children if self._reaches_limit(parent, steps) else ():
                if child.steps and self._config.steps.separator in child.steps[-1]:
                    child.notes += (DEPTH_LIMIT,)
            # A parent that only had its turn left to end is one solution, not one for each branch.
            ended = [c for c in children if c.finished and parent.steps and c.steps == parent.steps]
            for copy in ended[1:]:
                ended[0].pay_for(copy)
                children.remove(copy)
            yield from children

    def _supply(self, index: int, solution: Solution) -> Sample:
        sample = Sample((index,), origin="supplied", prompt=self.messages)
        sample.finish_reason = "stop" if solution.finished else "length"
        if solution.stopped_on:
            sample.notes += (STOPPED_ON,)
        trace = Trace(solution.text, solution.opened, controls=solution.controls)
        self._generating.write(sample, trace)
        if solution.steps is not None:
            steps = locate_steps(solution.text, solution.steps)
            sample.steps, sample.step_ends = zip(*steps, strict=True) if steps else ((), ())
        return self.keep(sample)
