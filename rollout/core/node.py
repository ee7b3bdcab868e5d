"""A sample deep in a search, which shares its text, steps and scores with its parent.

Held whole, the nodes of a search would take room with the square of its length. A `Node` has the
attributes of any sample, and builds the long ones when they are read. `separate` and `join` keep
the sharing when samples are pickled or stored.
"""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any, NamedTuple

from rollout.core.rope import Rope, built
from rollout.core.sample import Position, Sample
from rollout.core.token_data import PerToken
from rollout.core.trace import SharedTrace

_FIELDS = frozenset(each.name for each in fields(Sample))
_WRITTEN = frozenset(("reasoning", "text", "steps", "step_ends", "trace"))


class Spans(NamedTuple):
    """Where a sample's parts are in its output."""

    reasoning_start: int
    reasoning_end: int | None
    """None without reasoning."""
    text_start: int
    text_end: int

    @classmethod
    def of(cls, sample: Sample) -> "Spans":
        before, between = sample.markup[:2] if sample.markup else ("", "")
        end = len(before) + len(sample.reasoning or "")
        start = end + len(between)
        reasoning_end = None if sample.reasoning is None else end
        return cls(len(before), reasoning_end, start, start + len(sample.text))


class StepEnds(NamedTuple):
    """The last is apart, because blank lines that follow a step move its end."""

    earlier: Rope[tuple[int, ...]]
    last: int | None

    def whole(self) -> tuple[int, ...]:
        return () if self.last is None else (*self.earlier.whole(), self.last)


class Node(Sample):
    """An attribute that is assigned holds that value, and is no longer shared."""

    shared_output: Rope[str] = Rope("")
    spans = Spans(0, None, 0, 0)
    shared_steps: Rope[tuple[str, ...]] = Rope(())
    shared_ends = StepEnds(Rope(()), None)
    shared_scores: Rope[tuple[float, ...]] | None = None
    shared_trace: SharedTrace | None = None

    reasoning = built(lambda node: node._part(*node.spans[:2]))
    text = built(lambda node: node._part(*node.spans[2:]))
    steps = built(lambda node: node.shared_steps.whole())
    step_ends = built(lambda node: node.shared_ends.whole())
    step_scores = built(lambda node: _whole(node.shared_scores))
    trace = built(lambda node: _whole(node.shared_trace))

    @classmethod
    def of(cls, **values: Any) -> "Node":
        """With no room taken for the attributes that keep their defaults."""
        node = cls.__new__(cls)
        vars(node).update(values)
        return node

    @property
    def is_shared(self) -> bool:
        """Whether its text and steps are still as they were generated."""
        return _WRITTEN.isdisjoint(vars(self))

    @property
    def step_count(self) -> int:
        return len(vars(self).get("steps", self.shared_steps))

    @property
    def last_step(self) -> str | None:
        steps = steps_of(self).added
        return steps[-1] if steps else None

    @property
    def last_step_score(self) -> float | None:
        scores = step_scores_of(self).added
        return scores[-1] if scores else None

    def share(
        self, trace: SharedTrace, spans: Spans, steps: Rope[tuple[str, ...]], ends: StepEnds
    ) -> None:
        for name in _WRITTEN.intersection(vars(self)):
            delattr(self, name)
        self.shared_trace, self.shared_output, self.spans = trace, trace.text, spans
        self.shared_steps, self.shared_ends = steps, ends

    def share_scores(self, scores: Rope[tuple[float, ...]]) -> None:
        vars(self).pop("step_scores", None)
        self.shared_scores = scores

    def _part(self, start: int, end: int | None) -> str | None:
        if end is None:
            return None
        return self.shared_output.whole()[start:end] if end > start else ""


def _whole(shared: Rope[Any] | SharedTrace | None) -> Any:
    return None if shared is None else shared.whole()


def steps_of(sample: Sample) -> Rope[tuple[str, ...]]:
    if isinstance(sample, Node) and "steps" not in vars(sample):
        return sample.shared_steps
    return Rope(tuple(sample.steps))


def step_scores_of(sample: Sample) -> Rope[tuple[float, ...]]:
    """Empty if it has none."""
    shared = sample.shared_scores if isinstance(sample, Node) else None
    if shared is not None and "step_scores" not in vars(sample):
        return shared
    return Rope(tuple(sample.step_scores or ()))


def own_characters(sample: Sample) -> int:
    """About how much text it holds that it shares with no other sample."""
    texts = (value for value in vars(sample).values() if isinstance(value, str | bytes))
    count = sum(map(len, texts)) + sum(map(len, steps_of(sample).added))
    return count + len(sample.shared_output.added) if isinstance(sample, Node) else count


def token_bytes(sample: Sample, shared: bool = True) -> int:
    """Of the per-token data in its row, where rows may or may not be `shared`."""
    if (data := sample.token_data) is None:
        return 0
    if shared and data.before and isinstance(sample, Node) and not sample.finished:
        return data.size - data.before.size
    return len(data.prompt_ids) + data.size


class Added(NamedTuple):
    """What a sample adds to its parent. Where this has None, the sample holds the whole value."""

    output: str | None
    spans: tuple[Any, ...] | None
    """The values of its `Spans`."""
    steps: tuple[str, ...] | None
    step_scores: tuple[float, ...] | None
    tokens: PerToken | None = None


class _Parents:
    """The samples so far, as whoever joins them will have them."""

    def __init__(self) -> None:
        self.samples: dict[Position | None, Sample] = {}
        self._outputs: dict[Position, Rope[str]] = {}

    def add(self, sample: Sample, added: Added | None) -> None:
        self.samples[sample.position] = sample
        if isinstance(sample, Node) and added and added.output is not None:
            self._outputs[sample.position] = sample.shared_output

    def output(self, parent: Sample) -> Rope[str]:
        if (output := self._outputs.get(parent.position)) is None:
            output = self._outputs[parent.position] = Rope(parent.output)
        return output


def separate(samples: Iterable[Sample]) -> Iterator[tuple[Sample, Added | None]]:
    """One problem's samples, each with None for the values that its `Added` stands for.

    Solutions and finished texts stay whole, as do samples that come before their parents.
    """
    parents = _Parents()
    for sample in samples:
        added, parent = None, parents.samples.get(sample.parent)
        if not isinstance(sample, Node):
            yield sample, None
        elif sample.finished or sample.kind == "solution" or parent is None:
            yield _without(sample, Added(None, None, None, None)), None
        else:
            added = _added(sample, parent, parents)
            yield _without(sample, added), added
        parents.add(sample, added)


def _added(node: Node, parent: Sample, parents: _Parents) -> Added:
    assigned = vars(node)
    output = steps = scores = tokens = None
    if "text" not in assigned and "reasoning" not in assigned:
        output = node.shared_output.beyond(parents.output(parent))
    if "steps" not in assigned:
        steps = node.shared_steps.beyond(steps_of(parent))
    if "step_scores" not in assigned and node.shared_scores is not None:
        scores = node.shared_scores.beyond(step_scores_of(parent))
    if node.token_data and parent.token_data:
        tokens = node.token_data.beyond(parent.token_data)
    return Added(output, None if output is None else tuple(node.spans), steps, scores, tokens)


def _without(node: Node, added: Added) -> Sample:
    sample = Sample.__new__(Sample)
    values = sample.__dict__ = vars(node).copy()
    for name in values.keys() - _FIELDS:
        del values[name]
    for name, part in _parts(added):
        values[name] = getattr(node, name) if part is None else None
    if added.tokens is not None:
        sample.token_data = None
    return sample


def _parts(added: Added) -> tuple[tuple[str, object], ...]:
    """Each attribute that can be shared, and what stands for it."""
    output, _, steps, scores, _ = added
    return ("reasoning", output), ("text", output), ("steps", steps), ("step_scores", scores)


def join(separated: Iterable[tuple[Sample, Added | None]]) -> Iterator[Sample]:
    """The reverse of `separate`."""
    parents = _Parents()
    for sample, added in separated:
        if added:
            sample = _joined(sample, added, parents)
        parents.add(sample, added)
        yield sample


def _joined(sample: Sample, added: Added, parents: _Parents) -> Node:
    parent = parents.samples[sample.parent]
    node = Node.of(**vars(sample))
    for name, part in _parts(added):
        if part is not None:
            delattr(node, name)
    if added.output is not None and added.spans is not None:
        node.shared_output = parents.output(parent) + added.output
        node.spans = Spans(*added.spans)
    if added.steps is not None:
        node.shared_steps = steps_of(parent) + added.steps
    if added.step_scores is not None:
        node.shared_scores = step_scores_of(parent) + added.step_scores
    if added.tokens is not None and parent.token_data:
        node.token_data = parent.token_data.plus(added.tokens)
    return node
