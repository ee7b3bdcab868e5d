"""Gives samples their per-token data, and takes it from those that it no longer describes."""

from weakref import WeakKeyDictionary

from rollout.core.generation import Completion, Prefix
from rollout.core.messages import Message
from rollout.core.sample import Sample
from rollout.core.token_data import TokenData
from rollout.core.trace import ids_length


class TokenKeeping:
    def __init__(self) -> None:
        self._described: WeakKeyDictionary[Sample, tuple[object, ...]] | None = None
        """Weak, since most rollouts are never kept. None in a run with no per-token data."""

    def give(
        self, sample: Sample, prompt: tuple[Message, ...] | None, data: TokenData | None
    ) -> None:
        """To a sample whose text has just been written, in reply to `prompt`."""
        if self._described is None:
            self._described = WeakKeyDictionary()
        sample.token_data = data
        self._described[sample] = (prompt, *_own_text(sample))

    def drop_outdated(self) -> None:
        """A strategy may change a sample's prompt or text, as `star` does to hide its hint."""
        for sample, described in (self._described or {}).items():
            if described != (sample.prompt, *_own_text(sample)):
                sample.token_data = None


def continued(earlier: TokenData | None, prefix: Prefix, new: Completion) -> TokenData | None:
    """The data of `prefix` and `new`. `earlier` is that of the text which the prefix starts."""
    data, size = TokenData.of(new), ids_length(prefix)
    if data is None or not size:
        return data
    if earlier and earlier.id_bytes != size:
        earlier = earlier.as_prefix(prefix.ids)
    if earlier and earlier.is_like(data):
        return earlier.plus(data.added)
    return data.after_given(prefix.ids)


def _own_text(sample: Sample) -> tuple[object, object]:
    """Without building the text that a node shares, which nothing can change."""
    return vars(sample).get("reasoning"), vars(sample).get("text")
