"""RLHFlow's PRMs: each step is a user turn, which the assistant answers with + or -."""

from collections.abc import Sequence
from functools import cached_property

from rollout.verifiers.formats.format import Encoded, Format


class Rlhflow(Format):
    aggregate = "mean"
    needs_template = True

    @cached_property
    def _frames(self) -> list[str]:
        return self.frames("user", "assistant", "user", "assistant")

    def encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        opening, to_assistant, to_user, *_ = self._frames
        first, *later = map(self.escape, (f"{problem} {steps[0]}", *steps[1:]))
        pieces = [self.ids_before_label(opening + first + to_assistant, start=True)]
        for step in later:
            # Every earlier step is answered with +, whatever its score was.
            pieces.append(self.labels.good + self.ids_before_label(to_user + step + to_assistant))
        return Encoded.join(pieces)
