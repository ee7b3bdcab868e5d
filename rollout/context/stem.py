"""An unfinished sample as the start of its children, worked out once for all of them."""

from functools import lru_cache

from rollout.core.boxes import COMMAND
from rollout.core.generation import Completion, Prefix
from rollout.core.node import Node, Spans, StepEnds, steps_of
from rollout.core.reasoning import AFTER_A_TAG, FAMILIES, Own, any_tag, is_thinking, may_hold_tag
from rollout.core.rope import Rope
from rollout.core.sample import Sample
from rollout.core.steps import StepRule
from rollout.core.trace import SharedTrace, Trace

SHARED_FROM = 2048
"""The children of a text with this many characters share it. A shorter one is cheaper to copy."""


class Stem:
    """The start of children that each hold their whole text."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def prefix(self) -> Prefix:
        return self._trace.prefix()

    def trace(self) -> Trace:
        return self._trace

    def is_thinking(self, own: Own) -> bool:
        trace = self.trace()
        return is_thinking(trace.text, trace.opened, own)

    def child(self, parent: Sample, branch: int) -> Sample:
        return Sample((*parent.position, branch), parent.position or None, prompt=parent.prompt)

    def continue_into(self, child: Sample, completion: Completion) -> SharedTrace | None:
        """Give `child` its text and steps, if that takes only the end of the text. Else None."""
        return None

    def share_with(self, child: Sample, completion: Completion) -> None:
        """Let an unfinished `child`, which was written whole, give up what it can share."""


class SharedStem(Stem):
    """The start of children that share it."""

    def __init__(self, sample: Sample, trace: SharedTrace) -> None:
        self._shared = trace
        self._steps = steps_of(sample)
        self._ends = sample.shared_ends if isinstance(sample, Node) else StepEnds(Rope(()), None)

    def prefix(self) -> Prefix:
        return self._shared.prefix()

    def trace(self) -> Trace:
        return self._shared.whole()

    def child(self, parent: Sample, branch: int) -> Sample:
        position = (*parent.position, branch)
        return Node.of(position=position, parent=parent.position or None, prompt=parent.prompt)

    def share_with(self, child: Sample, completion: Completion) -> None:
        if isinstance(child, Node):
            earlier, last = child.step_ends[:-1], child.step_ends[-1] if child.step_ends else None
            ends = StepEnds(self._ends.earlier.grown_to(earlier), last)
            steps = self._steps.grown_to(child.steps)
            child.share(self._shared.plus(completion), Spans.of(child), steps, ends)


class NodeStem(SharedStem):
    """A node, whose parts and steps are known to follow from its text.

    New text that brings no tag only lengthens the last part, and leaves the earlier steps alone.
    """

    def __init__(self, node: Node, rule: StepRule, own: Own, endings: tuple[str, ...]) -> None:
        assert node.shared_trace is not None
        super().__init__(node, node.shared_trace)
        self._rule, self._own, self._endings = rule, own, endings
        markup = self._markup = node.markup
        self._spans = node.spans
        has_text = node.spans.text_end > node.spans.text_start
        self._is_thinking = markup is not None and not has_text and not markup.between.strip()
        self._has_steps = rule.reasoning or not self._is_thinking
        self._joins_answer = rule.reasoning and rule.join_answer and markup is not None

        output, reach = node.shared_output, _reach(own, endings)
        unsplit = len(output) - self._ends.last if self._ends.last else 0
        text = output.end(max(unsplit, 2 * reach))
        if self._joins_answer or len(text.rstrip()) <= reach:
            text = output.whole()
        start = len(text.rstrip()) - reach
        self._end = text[max(start, 0) :]
        """All the text whose meaning new text can change."""
        self._unsplit = text[len(text) - unsplit :]
        self._is_settled = start > 0 and (self._ends.last is not None or not self._has_steps)
        if self._joins_answer and (not self._is_thinking or COMMAND.search(text)):
            self._is_settled = False

    def is_thinking(self, own: Own) -> bool:
        return self._is_thinking if own == self._own else super().is_thinking(own)

    def continue_into(self, child: Sample, completion: Completion) -> SharedTrace | None:
        end = self._end + completion.text
        if not (isinstance(child, Node) and completion.finish == "pause" and self._is_plain(end)):
            return None
        steps, ends = self._steps, self._ends
        if ends.last is not None:
            moved, more = self._rule.following(self._unsplit + completion.text, self._own)
            *earlier, last = (ends.last + moved, *(ends.last + step.end for step in more))
            steps += tuple(step.text for step in more)
            ends = StepEnds(ends.earlier + tuple(earlier), last)
            if self._rule.max_count and len(steps) >= self._rule.max_count:
                return None
        trace = self._shared.plus(completion)
        length = len(trace.text)
        reasoning_start, reasoning_end, text_start, _ = self._spans
        child.markup = self._markup
        if self._markup and self._is_thinking:
            between = end[len(end.rstrip()) :]
            reasoning_end, text_start = length - len(between), length
            if between != self._markup.between:
                child.markup = self._markup._replace(between=between)
        child.share(trace, Spans(reasoning_start, reasoning_end, text_start, length), steps, ends)
        return trace

    def _is_plain(self, end: str) -> bool:
        if not self._is_settled or (self._joins_answer and COMMAND.search(end)):
            return False
        if may_hold_tag(end, self._own) and any_tag(self._own).search(end):
            return False
        return not any(map(end.__contains__, self._endings))


def stem_of(
    sample: Sample, tokenizer: str, rule: StepRule, own: Own, endings: tuple[str, ...]
) -> Stem:
    """`endings` are the stop strings that finish a text."""
    if isinstance(sample, Node) and sample.is_shared:
        return NodeStem(sample, rule, own, endings)
    assert sample.trace is not None
    trace = sample.trace.read_by(tokenizer)
    if len(trace.text) < SHARED_FROM:
        return Stem(trace)
    return SharedStem(sample, SharedTrace.of(trace))


@lru_cache
def _reach(own: Own, endings: tuple[str, ...]) -> int:
    """More than the length of any tag or ending, with what decides its meaning."""
    tags = ("".join(family) for family in (*own, *FAMILIES.values()))
    return max(map(len, (*tags, *endings))) + AFTER_A_TAG
