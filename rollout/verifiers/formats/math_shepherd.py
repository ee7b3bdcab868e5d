"""Math-Shepherd (Wang et al., 2023): the model predicts + or - at a tag after each step."""

import re
from collections.abc import Sequence

from rollout.verifiers.formats.format import Encoded, Format

_TAG = " \u043a\u0438"
_OWN_NUMBER = re.compile(r"^Step \d+:\s+")


class MathShepherd(Format):
    aggregate = "min"
    words = ((" +",), (" -",))

    def encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        pieces = []
        for number, step in enumerate(steps, 1):
            gap = " " if number == 1 else "\n"
            text = self.escape(_OWN_NUMBER.sub("", step))
            pieces.append(self.ids(f"{gap}Step {number}: {text}") + self.ids(_TAG))
        return Encoded.join(pieces, self.named_bos() + self.ids(self.escape(problem), start=True))
