"""Has samples generated, and turns each completion into their text, steps and cost."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

from rollout.base.hashing import digest
from rollout.config.run import RunConfig
from rollout.context.calls import Calls, GeneratorRole, Roles, has_result
from rollout.core.control_tokens import written_control
from rollout.core.generation import Completion, Sampling
from rollout.core.messages import Message
from rollout.core.reasoning import awaited_closing, dissect, is_thinking
from rollout.core.sample import Sample
from rollout.core.trace import Trace

_MAX_BLANK_STEPS = 8


class Generating:
    def __init__(
        self, config: RunConfig, roles: Roles, calls: Calls, reused: Collection[str], offsets: bool
    ) -> None:
        """`offsets` says whether whole replies will be cut at their steps, for rollouts."""
        self._rule = config.steps
        self._roles = roles
        self._calls = calls
        self._reused = reused
        self._offsets = offsets

    async def complete(
        self,
        samples: Sequence[Sample],
        role: GeneratorRole,
        prompt: tuple[Message, ...],
        start: Trace,
        reserve: int = 0,
    ) -> None:
        """Write each sample to its end. If this raises, those that got there have a `trace`."""
        places = [sample.id for sample in samples]
        sampling = replace(role.sampling, reserve=reserve) if reserve else role.sampling
        started = self._calls.generate(
            role, prompt, start.prefix(), sampling, places, self._offsets
        )
        try:
            await self._calls.wait_for([future for _, future in started])
        finally:
            for sample, (key, future) in zip(samples, started, strict=True):
                if has_result(future):
                    sample.trace = start
                    sample.length_tokens = None if start.text else 0
                    self._advance(sample, key, future.result(), role.sampling.stop)

    async def grow(
        self, parent: Sample, branch: int, target: int | None, sampling: Sampling
    ) -> Sample:
        """A child of `parent` that has `target` steps or is finished. None asks for one request."""
        assert parent.trace is not None and parent.prompt is not None
        role = self._roles.generator
        child = Sample((*parent.position, branch), parent.position or None, prompt=parent.prompt)
        child.trace = parent.trace.read_by(role.tokenizer)
        child.length_tokens, child.thinking_cut = parent.length_tokens, parent.thinking_cut
        blank = 0
        for turn in itertools.count():
            pauses: tuple[str, ...] = (self._rule.separator,)
            closing = None
            if target is None or blank >= _MAX_BLANK_STEPS:
                pauses = ()
            elif not self._rule.reasoning and is_thinking(
                child.trace.text, child.trace.opened, role.tags
            ):
                pauses = ()
                closing = awaited_closing(child.trace.text, role.tags)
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
        before = len(sample.trace.text)
        trace = sample.trace.plus(completion)
        sample.finish_reason = completion.finish
        for ending in endings:
            if (found := trace.text.find(ending, max(0, before - len(ending) + 1))) >= 0:
                trace = trace.cut(found)
                sample.finish_reason = "stop"
        sample.request_key = digest(sample.request_key, key) if sample.request_key else key
        sample.charge(completion, reused=key in self._reused)
        self.write(sample, trace, settled)

    def write(self, sample: Sample, trace: Trace, settled: int = 0) -> None:
        """Give a sample its text and steps. The first `settled` steps are its parent's."""
        sample.trace = trace
        own = self._roles.tags
        (sample.reasoning, sample.text), sample.markup = dissect(trace.text, trace.opened, own)
        if trace.controls:
            sample.special_token = written_control(sample.text, trace.controls, own)
        steps = self._rule.split(
            trace.text, trace.opened, paused=not sample.finished, settled=settled, own=own
        )
        sample.steps, sample.step_ends = zip(*steps, strict=True) if steps else ((), ())
