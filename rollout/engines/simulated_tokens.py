"""Made-up ids and log-probabilities for the simulated generator's words."""

import math
import re
import zlib
from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from rollout.core.generation import ID_BYTES, Completion, GenerateRequest
from rollout.core.pieces import Piece
from rollout.engines.drafts import Draft
from rollout.engines.logprobs import Logprobs, TokenRecord

END_ID = 0
_VOCABULARY = 1 << 20
_WORD = re.compile(r"\S+\s*|\s+")


def word_id(word: str) -> int:
    return 1 + zlib.crc32(word.encode()) % (_VOCABULARY - 1)


def logprobs_of(token: int, place: int, top: int) -> Logprobs:
    """They depend on the token's place in the whole sequence, so a misplaced one shows."""
    chance = 0.5 + (token + place) % 100 / 250
    ids = [(token + rank) % _VOCABULARY for rank in range(top)]
    values = [math.log(chance) + rank * math.log(1 - chance) for rank in range(top)]
    return Logprobs(math.log(chance), ids, values)


class Typing:
    """Reports to a draft how far the time has come in words that are all chosen already.

    The same seed chooses them again, so the ids alone are enough to go on from.
    """

    def __init__(self, draft: Draft, words: Sequence[str]) -> None:
        self._words = words
        self.done = draft.kept.tokens if draft.kept else 0
        if draft.kept and draft.kept.ids != self.since(0).ids:
            self.done = 0
        else:
            draft.since = self.since

    def advance(self, tokens: int) -> None:
        self.done += tokens

    def since(self, start: int) -> Piece:
        return Piece(array("i", map(word_id, self._words[start : self.done])).tobytes())


def with_token_data(
    completion: Completion,
    request: GenerateRequest,
    prompt: str,
    words: Sequence[str],
    forced: int | None,
) -> Completion:
    """`forced` is the index of the word, if any, that was put in to close the reasoning."""
    prefix, top = request.prefix, request.sampling.logprobs or 0
    prompt_ids = list(map(word_id, _WORD.findall(prompt)))
    given = _WORD.findall(prefix.text[prefix.covered :])
    given_ids, new_ids = list(map(word_id, given)), list(map(word_id, words))
    record = TokenRecord(prompt_ids, top)
    record.add_given(given_ids)
    first = len(prompt_ids) + len(prefix.ids) // ID_BYTES + len(given)
    for index, token in enumerate([*new_ids, END_ID] if completion.finish == "stop" else new_ids):
        if index == forced:
            record.add_given([token])
        else:
            record.add_sampled(token, logprobs_of(token, first + index, top))
    offsets = accumulate(map(len, [*given, *words])) if request.offsets else ()
    return replace(
        record.attached_to(completion),
        ids=array("i", given_ids + new_ids).tobytes(),
        offsets=array("i", offsets).tobytes(),
    )
