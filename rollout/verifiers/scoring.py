"""A verifier made of a format, which builds the ids, and a reader, which runs the model."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from rollout.config.verifier import VerifierConfig
from rollout.errors import RequestError
from rollout.models.settings import read_settings
from rollout.serving import Capacity, Engine
from rollout.verifiers.aggregation import aggregate, probability
from rollout.verifiers.contract import ScoreRequest, Scores
from rollout.verifiers.formats import Encoded, Format, find_format
from rollout.verifiers.formats.format import Ids

_TOO_LONG = Scores("too_long", None, None, 0)


class Text(NamedTuple):
    ids: Ids
    reads: tuple[int, ...]


class Logits(NamedTuple):
    values: list[float]
    """The log-odds of good against bad, at each of a text's reads."""
    computed: int


Reader = Engine[Sequence[Text], list[Logits]]
"""Reads the texts of one request, which share a prefix."""


def load_format(config: VerifierConfig, folder: Path, chat: bool | None = None) -> Format:
    """The config's format, tried once so that a misfit shows before the weights load."""
    from rollout.models.chat import ChatTokenizer

    tokenizer = ChatTokenizer(folder, chat, config.trust_remote_code)
    format = find_format(config.format)(tokenizer, config, read_settings(folder))
    try:
        format.encode("What is 1 + 1?", ("1 + 1 = 2.", "The answer is 2."))
    except RequestError as error:
        raise format.misfit(str(error)) from error
    return format


class ModelVerifier:
    def __init__(self, format: Format, reader: Reader, window: int) -> None:
        self.format = format
        self.reader = reader
        self.question_tokens = 0
        """The part of the computed tokens that was a judge's question."""
        self._window = window
        self._encoder = ThreadPoolExecutor(1, "verifier-encoder")

    @property
    def capacity(self) -> Capacity:
        return self.reader.capacity

    @property
    def progress(self) -> int:
        return self.reader.progress

    async def run(self, request: ScoreRequest) -> Scores:
        config = self.format.config
        # Encoding megabytes would hold up every other request.
        if sum(map(len, request.steps)) > self._window * self.format.tokenizer.longest_token:
            return _TOO_LONG
        loop = asyncio.get_running_loop()
        ids, reads, question = await loop.run_in_executor(self._encoder, self._encode, request)
        if reads[-1] + 1 + len(question) > self._window:
            return _TOO_LONG

        known = request.known if config.level == "step" else ()
        scores, computed, cached = list(known), 0, 0
        if unread := reads[len(known) :]:
            texts = [Text(ids[: unread[-1] + 1], unread)]
            if question:
                texts = [Text(ids[: end + 1] + question, (end + len(question),)) for end in unread]
            for logits in await self.reader.run(texts):
                scores += map(probability, logits.values)
                computed += logits.computed
                self.question_tokens += min(logits.computed, len(question))
            cached = max(unread[-1] + 1 + len(question) * len(unread) - computed, 0)
        step_scores = tuple(scores) if config.level == "step" else None
        score = aggregate(config.aggregate or "last", scores)
        return Scores("scored", score, step_scores, computed, cached)

    async def close(self) -> None:
        self._encoder.shutdown(wait=False, cancel_futures=True)
        await self.reader.close()

    def _encode(self, request: ScoreRequest) -> Encoded:
        steps, config = request.steps, self.format.config
        if not steps or not all(steps) or len(request.known) > len(steps):
            raise RequestError("a verifier needs steps, none empty, and no more scores than steps")
        try:
            encoded = self.format.encode(request.problem.strip(), steps)
        except Exception as error:  # The same text would fail again.
            raise RequestError(f"the {config.format} format failed: {error!r}") from error
        reads, wanted = list(encoded.reads), len(steps) if config.level == "step" else 1
        inside = all(0 <= place < len(encoded.ids) for place in reads)
        if len(reads) != wanted or reads != sorted(reads) or not inside:
            cause = f"must give {wanted} rising positions within its ids, not {reads}"
            raise RequestError(f"the {config.format} format {cause}")
        return encoded
