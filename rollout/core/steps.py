"""The one rule that divides a solution into steps, for labels, training and search."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rollout.base.checks import BadValue, real_line_breaks, within
from rollout.core.boxes import boxes
from rollout.core.reasoning import Own, any_tag, dissect, may_hold_tag
from rollout.errors import RequestError

_BLANK_LINES = re.compile(r"(?:[^\S\n]*\n)*")


class Step(NamedTuple):
    text: str
    """Stripped, and never empty."""
    end: int
    """Where the next step starts in the output."""


@dataclass(frozen=True)
class StepRule:
    separator: str = "\n\n"
    min_characters: int = 1
    """A shorter piece is joined to the next one."""
    max_count: int | None = None
    """Neighbours are joined evenly until no more than this many steps remain."""
    reasoning: bool = False
    """Whether the steps cover the reasoning as well as the response."""
    join_answer: bool = field(default=False, metadata={"before": False})  # See config's `added`.
    """Once the reasoning boxes an answer or comes to its last piece, the rest is one step.

    So no step but the last leaves a completer with an answer to copy.
    """

    def __post_init__(self) -> None:
        if not self.separator:
            raise BadValue("separator", "is empty")
        real_line_breaks("separator", self.separator)
        within("min_characters", self.min_characters, 1)
        within("max_count", self.max_count, 1)

    def split(
        self,
        output: str,
        opened: bool = False,
        *,
        start: int = 0,
        paused: bool = False,
        settled: int = 0,
        earlier: int = 0,
        own: Own = (),
    ) -> list[Step]:
        """The steps of a model's `output`, from the character `start` on.

        A `paused` output will go on, so its text after the last separator is no step yet. The
        first `settled` steps were already scored by a search, and `max_count` leaves them alone.
        With `join_answer`, the `earlier` steps before `start` count towards `max_count`.
        """
        answered, most = len(output), self.max_count
        if not self.reasoning:
            (_, response), markup = dissect(output, opened, own)
            output = output.removesuffix(markup.after) if markup else output
            start = max(start, len(output) - len(response))
        elif self.join_answer:
            answered = _answer_in_reasoning(output, opened, own)
            most = most and max(1, most - earlier)
        first = start
        steps = self._separated(output, start, own, answered, settled)
        start = steps[-1].end if steps else start
        if not paused and (text := self._clean(output[start:], own)):
            steps.append(Step(text, len(output)))
        if most is None or len(steps) <= most:
            return steps
        settled = min(settled, most - 1)
        merged, rest, count = steps[:settled], steps[settled:], most - settled
        for index in range(1, count + 1):
            start = merged[-1].end if merged else first
            end = rest[len(rest) * index // count - 1].end
            merged.append(Step(self._clean(output[start:end], own), end))
        return merged

    def following(self, text: str, own: Own = ()) -> tuple[int, list[Step]]:
        """Of paused `text` after a step: how much of it that step takes in, and the next steps.

        It knows nothing of reasoning, answers or `max_count`.
        """
        start = _after_blank_lines(text, 0)
        return start, self._separated(text, start, own, len(text), 0)

    def _separated(
        self, output: str, start: int, own: Own, answered: int, settled: int
    ) -> list[Step]:
        """The steps that end in a separator."""
        steps: list[Step] = []
        end = start
        while (found := output.find(self.separator, end)) >= 0:
            end = _after_blank_lines(output, found + len(self.separator))
            if end > answered and len(steps) >= settled:
                break
            if len(text := self._clean(output[start:end], own)) >= self.min_characters:
                steps.append(Step(text, end))
                start = end
        return steps

    def _clean(self, piece: str, own: Own) -> str:
        if self.reasoning and may_hold_tag(piece, own):
            piece = any_tag(own).sub("", piece)
        return piece.strip()


def _after_blank_lines(text: str, start: int) -> int:
    blank = _BLANK_LINES.match(text, start)
    assert blank is not None
    return blank.end()


def _answer_in_reasoning(output: str, opened: bool, own: Own) -> int:
    """Where the reasoning first boxes an answer, or else ends. Without either, the output's end."""
    (reasoning, _), markup = dissect(output, opened, own)
    if not reasoning or markup is None:
        return len(output)
    if starts := [box.start for box in boxes(reasoning) if box.content]:
        return len(markup.before) + min(starts)
    is_closed = bool(markup.between.strip())
    return len(markup.before) + len(reasoning) if is_closed else len(output)


def locate_steps(output: str, texts: Sequence[str]) -> list[Step]:
    """Steps that were divided elsewhere, found in the `output` that holds them in order."""
    steps, end = [], len(output)
    for text in map(str.strip, reversed(texts)):
        start = output.rfind(text, 0, end)
        if not text or start < 0:
            raise RequestError("a supplied step is blank, or is not part of its solution")
        blank = _BLANK_LINES.match(output, start + len(text), end)
        assert blank is not None
        steps.append(Step(text, blank.end()))
        end = start
    return steps[::-1]
