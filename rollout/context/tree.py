"""The samples of one problem, by position."""

from rollout.context.token_keeping import TokenKeeping
from rollout.core.sample import Position, Sample
from rollout.core.selection import in_order
from rollout.errors import RequestError


class Tree:
    def __init__(self) -> None:
        self._samples: dict[Position, Sample] = {}
        self._salvaged: dict[Position, object] = {}
        self.tokens = TokenKeeping()

    def __getitem__(self, position: Position) -> Sample:
        return self._samples[position]

    @property
    def samples(self) -> list[Sample]:
        return in_order(self._samples.values())

    def parent(self, sample: Sample) -> Sample | None:
        return self._samples.get(sample.parent or ())

    def keep(self, sample: Sample) -> Sample:
        if not sample.position:
            raise RequestError("the strategy returned ctx.root, which is no sample")
        if self._salvaged and sample.position in self._salvaged:
            del self._salvaged[sample.position], self._samples[sample.position]
        if self._samples.setdefault(sample.position, sample) is not sample:
            raise RequestError(f"the strategy made two samples at position {sample.id}")
        return sample

    def salvage(self, sample: Sample, asked: object = None) -> None:
        """Store a sample whose call was cancelled. The strategy may still use its position."""
        if self._samples.setdefault(sample.position, sample) is sample:
            self._salvaged[sample.position] = asked

    def salvaged(self, position: Position, asked: object) -> Sample | None:
        """The sample that a cancelled call left here, if it `asked` for the same."""
        return self._samples[position] if self._salvaged.get(position) == asked else None
