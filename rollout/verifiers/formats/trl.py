"""Checkpoints of TRL's PRMTrainer: a token classifier, read at the separator after each step."""

from collections.abc import Sequence

from rollout.verifiers.formats.format import Encoded, Format


class Trl(Format):
    head = "token_classifier"
    aggregate = "min"
    options = ("separator",)

    def encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        # The trainer encodes each piece as a text of its own, with nothing after the problem.
        prompt, *pieces = (self.ids(self.escape(text), start=True) for text in (problem, *steps))
        separator = self.ids(self.config.separator or "", start=True)
        return Encoded.join((piece + separator for piece in pieces), self.named_bos() + prompt)
