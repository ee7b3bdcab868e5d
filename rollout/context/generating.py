"""Has samples generated, and turns each completion into their text, steps and cost."""

import itertools
from collections.abc import Callable, Collection, Coroutine, Sequence
from dataclasses import replace

from rollout.base.hashing import digest
from rollout.config.run import RunConfig
from rollout.context.calls import Calls, Draw, has_result
from rollout.context.roles import GeneratorRole, Roles
from rollout.context.stem import Stem, stem_of
from rollout.context.token_keeping import TokenKeeping, continued
from rollout.core.control_tokens import written_control
from rollout.core.generation import Completion, Prefix, Sampling
from rollout.core.messages import Message
from rollout.core.reasoning import awaited_closing, dissect
from rollout.core.sample import Position, Sample, position_id
from rollout.core.token_data import TokenData
from rollout.core.trace import SharedTrace, Trace, text_length

_MAX_BLANK_STEPS = 8


class Generating:
    def __init__(
        self,
        config: RunConfig,
        roles: Roles,
        calls: Calls,
        tokens: TokenKeeping,
        reused: Collection[str],
        offsets: bool,
    ) -> None:
        """`offsets` says whether whole replies will be cut at their steps, for rollouts."""
        self._rule = config.steps
        self._roles = roles
        self._calls = calls
        self._tokens = tokens
        self._reused = reused
        self._offsets = offsets
        self._places: dict[Position, str] = {}
        self._last_pausing: tuple[Sampling, Sampling] | None = None

    async def complete(
        self,
        samples: Sequence[Sample],
        role: GeneratorRole,
        prompt: tuple[Message, ...],
        start: Trace,
        reserve: int = 0,
        earlier: TokenData | None = None,
    ) -> None:
        """Write each sample to its end. If this raises, those that got there have a `trace`.

        After a `start` that is not empty, their steps are left to the caller. `earlier` is the
        per-token data of the sample that it was cut from.
        """
        places = [sample.id for sample in samples]
        sampling = replace(role.sampling, reserve=reserve) if reserve else role.sampling
        prefix = start.prefix()
        started = self._calls.generate(role, prompt, prefix, sampling, places, self._offsets)
        try:
            await self._calls.wait_for([future for _, future in started])
        finally:
            for sample, (key, future) in zip(samples, started, strict=True):
                if has_result(future):
                    sample.length_tokens = None if start.text else 0
                    self._charge(sample, key, completion := future.result())
                    trace = _continued(start, sample, completion, role.sampling.stop)
                    write = self._write_text if start.text else self.write
                    write(sample, trace)
                    if completion.token_ids:
                        self._keep_tokens(sample, prompt, earlier, prefix, completion, trace)

    def growing(
        self, parent: Sample, target: int | None, sampling: Sampling, cohort: object
    ) -> Callable[[int], Coroutine[None, None, Sample]]:
        """Gives a branch's child, with `target` steps or finished. None asks for one request.

        A child's first request is in `cohort`.
        """
        first = self._next_turn(parent, sampling, by_step=target is not None)
        place = self._place_under(parent.position)
        settled = parent.step_count

        async def grow(branch: int) -> Sample:
            stem, draw = first
            child = stem.child(parent, branch)
            child.length_tokens, child.thinking_cut = parent.length_tokens, parent.thinking_cut
            blank, earlier = 0, parent.token_data
            for turn in itertools.count():
                key, future = draw(f"{place}{branch}/{turn}", None if turn else cohort)
                completion = await future
                self._charge(child, key, completion)
                trace: Trace | SharedTrace | None = stem.continue_into(child, completion)
                if trace:
                    self._find_control(child, trace.controls)
                else:
                    trace = _continued(stem.trace(), child, completion, sampling.stop)
                    self.write(child, trace, settled)
                    if not child.finished:
                        stem.share_with(child, completion)
                if completion.token_ids or earlier:
                    prefix = stem.prefix()
                    self._keep_tokens(child, child.prompt, earlier, prefix, completion, trace)
                    earlier = child.token_data
                if child.finished or target is None or child.step_count >= target:
                    break
                blank = 0 if completion.text.strip() else blank + 1
                stem, draw = self._next_turn(child, sampling, by_step=blank < _MAX_BLANK_STEPS)
            child.kind = "solution" if child.finished else "step"
            return child

        return grow

    def _place_under(self, position: Position) -> str:
        """How the ids of its children begin. In a deep tree that is its parent's and a little."""
        if not position:
            return ""
        above = self._places.get(position[:-1])
        place = f"{above}{position[-1]}." if above else f"{position_id(position)}."
        self._places[position] = place
        return place

    def _next_turn(self, sample: Sample, sampling: Sampling, by_step: bool) -> tuple[Stem, Draw]:
        """How to go on from `sample`. `by_step` pauses after a step, or after the reasoning."""
        assert sample.prompt is not None
        role = self._roles.generator
        stem = stem_of(sample, role.tokenizer, self._rule, self._roles.tags, sampling.stop)
        prefix, closing = stem.prefix(), None
        if by_step and not self._rule.reasoning and stem.is_thinking(role.tags):
            closing = awaited_closing(prefix.text, role.tags)
        elif by_step:
            sampling = self._pausing(sampling)
        return stem, self._calls.drawing(role, sample.prompt, prefix, sampling, closing=closing)

    def _pausing(self, sampling: Sampling) -> Sampling:
        """The requests of a round share one, which is then made and pickled once."""
        if self._last_pausing is None or self._last_pausing[0] is not sampling:
            stop = (*sampling.stop, self._rule.separator)
            self._last_pausing = sampling, replace(sampling, stop=stop)
        return self._last_pausing[1]

    def _charge(self, sample: Sample, key: str, completion: Completion) -> None:
        sample.finish_reason = completion.finish
        sample.request_key = digest(sample.request_key, key) if sample.request_key else key
        sample.charge(completion, reused=key in self._reused)

    def _keep_tokens(
        self,
        sample: Sample,
        prompt: tuple[Message, ...] | None,
        earlier: TokenData | None,
        prefix: Prefix,
        completion: Completion,
        written: Trace | SharedTrace,
    ) -> None:
        """The tokens of a stop string stay, as the end token does: they are how the text ended."""
        data = continued(earlier, prefix, completion)
        if data and len(written.text) < text_length(prefix):
            # The stop string began in the prefix, so the engine missed it and wrote on.
            data = data.as_prefix(prefix.ids) if prefix.covered == len(prefix.text) else None
        self._tokens.give(sample, prompt, data)

    def _write_text(self, sample: Sample, trace: Trace) -> None:
        sample.trace = trace
        own = self._roles.tags
        (sample.reasoning, sample.text), sample.markup = dissect(trace.text, trace.opened, own)
        self._find_control(sample, trace.controls)

    def _find_control(self, sample: Sample, generated: tuple[str, ...]) -> None:
        if generated:
            sample.special_token = written_control(sample.text, generated, self._roles.tags)

    def write(self, sample: Sample, trace: Trace, settled: int = 0) -> None:
        """Give a sample its text and steps. The first `settled` steps are its parent's."""
        self._write_text(sample, trace)
        own = self._roles.tags
        steps = self._rule.split(
            trace.text, trace.opened, paused=not sample.finished, settled=settled, own=own
        )
        sample.steps, sample.step_ends = zip(*steps, strict=True) if steps else ((), ())


def _continued(
    start: Trace, sample: Sample, completion: Completion, endings: tuple[str, ...]
) -> Trace:
    """`start` and `completion`, up to any of `endings`, which finishes the sample."""
    trace = start.plus(completion)
    for ending in endings:
        if (found := trace.text.find(ending, max(0, len(start.text) - len(ending) + 1))) >= 0:
            trace = trace.cut(found)
            sample.finish_reason = "stop"
    return trace
