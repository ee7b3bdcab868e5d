"""What a format is: a way to turn a problem and its steps into ids, and to say where to read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from rollout.base.checks import BadValue
from rollout.config.verifier import VerifierConfig
from rollout.core.messages import Message

if TYPE_CHECKING:
    from rollout.models.chat import ChatTokenizer

Ids = tuple[int, ...]
Head = Literal["tokens", "sequence", "token_classifier", "qwen_prm", "skywork_prm"]

SLOT = "\ufdd2"
"""Stands for a text while the markup around it is worked out. It never meets a user's text."""

_LONGEST_REMEMBERED = 2000


class Encoded(NamedTuple):
    ids: Ids
    reads: tuple[int, ...]
    """One position for each step, or a single one for the solution."""
    question: Ids = ()
    """If given, it branches off after each position, and the score is read at its end."""

    @classmethod
    def join(cls, pieces: Iterable[Ids], opening: Ids = (), question: Ids = ()) -> "Encoded":
        """`opening` and then `pieces`, with a read at the last token of each piece."""
        pieces = list(pieces)
        ends = accumulate(map(len, pieces))
        reads = tuple(len(opening) + end - 1 for end in ends)
        return cls((*opening, *chain.from_iterable(pieces)), reads, question)


class Labels(NamedTuple):
    """The score is the probability of the `good` tokens against the `bad` ones."""

    good: Ids
    bad: Ids


class Format(ABC):
    """Positions are recorded as the ids are built, so no text can add or move one.

    The ids up to a step's position must not depend on later steps.
    """

    head: ClassVar[Head] = "tokens"
    aggregate: ClassVar[str] = "last"
    levels: ClassVar[tuple[str, ...]] = ("step",)
    """The first is the default."""
    options: ClassVar[tuple[str, ...]] = ()
    """Which of the config's `separator` and `prompt` it takes."""
    separator: ClassVar[str | None] = None
    """The default. Without one, a format that takes a separator must be given it."""
    needs_template: ClassVar[bool] = False
    words: ClassVar[tuple[Sequence[str], Sequence[str]]] = (("+",), ("-",))
    """For the `tokens` head: spellings of good, and of bad."""
    least_probability: ClassVar[float] = 0.0
    """For the `tokens` head: a text has no score unless the `words` together are this likely."""

    def __init__(
        self, tokenizer: "ChatTokenizer", config: VerifierConfig, settings: Mapping[str, Any]
    ) -> None:
        """`config` is resolved, and `settings` is the model's config.json."""
        self.tokenizer = tokenizer
        self.config = config
        self.settings = settings
        self.escape = tokenizer.escape
        self._remembered = lru_cache(maxsize=8192)(self._ids)

    @abstractmethod
    def encode(self, problem: str, steps: Sequence[str]) -> Encoded: ...

    @cached_property
    def labels(self) -> Labels:
        def single(words: Sequence[str]) -> Ids:
            found = {ids[0] for ids in map(self.ids, words) if len(ids) == 1}
            if not (found := found - {self.tokenizer.tokenizer.unk_token_id}):
                raise self.misfit(f'"{words[0]}" is not one token')
            return tuple(sorted(found))

        return Labels(*map(single, self.words))

    def ids(self, markup: str, start: bool = False) -> Ids:
        """Encode one piece. A user's or a model's text must have gone through `escape`."""
        encode = self._remembered if len(markup) <= _LONGEST_REMEMBERED else self._ids
        return encode(markup, start)

    def ids_before_label(self, markup: str, start: bool = False) -> Ids:
        """As `ids`, but final line breaks get the tokens that they have when the answer follows."""
        word = self.words[0][0]
        ids = self.ids(markup + word, start)
        return ids[:-1] if ids[-1:] == self.ids(word) else self.ids(markup, start)

    def frames(self, *roles: str) -> list[str]:
        """What the chat template writes before, between and after the texts of these turns."""
        turns = [Message(role, SLOT) for role in roles]
        frames = self.tokenizer.render_text(turns, generation_prompt=False).split(SLOT)
        if len(frames) != len(roles) + 1:
            raise self.misfit("its chat template drops or repeats a turn")
        return frames

    def named_bos(self) -> Ids:
        """The tokenizer's BOS token if it names one, even where it never adds it by itself."""
        token = self.tokenizer.tokenizer.bos_token_id
        return () if token is None else (token,)

    def misfit(self, cause: str) -> BadValue:
        model = self.config.model
        return BadValue("format", f"the {self.config.format} format does not fit {model}: {cause}")

    def _ids(self, markup: str, start: bool) -> Ids:
        return tuple(self.tokenizer.encode_markup(markup, start))
