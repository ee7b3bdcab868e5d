"""Math-Shepherd (Wang et al., 2023): the model predicts + or - at a tag after each step."""

import re
from collections.abc import Iterator, Sequence

from rollout.verifiers.formats.format import Encoded, Format

TAG = " \u043a\u0438"
_OWN_NUMBER = re.compile(r"^Step \d+:\s+")


def numbered(steps: Sequence[str]) -> Iterator[str]:
    """All that stands between one tag and the next."""
    for number, step in enumerate(steps, 1):
        gap = " " if number == 1 else "\n"
        yield f"{gap}Step {number}: {_OWN_NUMBER.sub('', step)}"


class MathShepherd(Format):
    aggregate = "min"
    words = ((" +",), (" -",))

    def encode(self, problem: str, steps: Sequence[str]) -> Encoded:
        pieces = [self.ids(self.escape(step)) + self.ids(TAG) for step in numbered(steps)]
        return Encoded.join(pieces, self.named_bos() + self.ids(self.escape(problem), start=True))
