"""A one-label sequence classifier that is read at the last token of every step."""

from collections.abc import Sequence
from functools import cached_property

from rollout.verifiers.formats.format import Encoded, Format


class StepClassifier(Format):
    head = "sequence"
    options = ("separator",)
    separator = "\n\n"

    @cached_property
    def _frames(self) -> list[str]:
        """Without a chat template, a blank line follows the problem."""
        return self.frames("user", "assistant")

    def encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        opening, to_assistant, _ = self._frames
        bos = () if self.tokenizer.template else self.tokenizer.bos
        prompt = bos + self.ids(opening + self.escape(problem) + to_assistant, start=True)
        first, *later = (self.ids(self.escape(step)) for step in steps)
        separator = self.ids(self.config.separator or "")
        return Encoded.join([first, *(separator + step for step in later)], prompt)
