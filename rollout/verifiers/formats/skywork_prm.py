"""Skywork-o1-Open-PRM: a value head, read at the line break that ends each step."""

from collections.abc import Sequence

from rollout.verifiers.formats.format import Encoded, Format, Ids


class SkyworkPrm(Format):
    head = "skywork_prm"
    aggregate = "mean"

    def encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        opening = self.named_bos() + self.ids(self.escape(problem) + "\n", start=True)
        return Encoded.join(map(self._lines, steps), opening)

    def _lines(self, step: str) -> Ids:
        """The model was trained on lines encoded apart, so that no break merges with its text."""
        lines = self.escape(step).split("\n")
        return tuple(token for line in lines for token in self.ids(line) + self.ids("\n"))
