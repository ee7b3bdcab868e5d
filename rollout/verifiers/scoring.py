"""A verifier made of a format, which builds the ids, and a reader, which runs the model."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from rollout.config.verifier import VerifierConfig
from rollout.core.scoring import ScoreRequest, Scores
from rollout.errors import RequestError, UsageError
from rollout.models.settings import read_settings
from rollout.serving import Capacity, Engine
from rollout.verifiers.aggregation import aggregate, probability
from rollout.verifiers.formats import Encoded, Format, find_format
from rollout.verifiers.formats.format import Ids

log = logging.getLogger("rollout")

_TOO_LONG = Scores("too_long", None, None, 0)
_PLAIN = ScoreRequest("What is 1 + 1?", ("1 + 1 = 2.", "The answer is 2."))


class Text(NamedTuple):
    ids: Ids
    reads: tuple[int, ...]


class Prediction(NamedTuple):
    """What a language model would write at a read."""

    labels: float
    """The probability of the good and the bad tokens together."""
    likeliest: int


class Logits(NamedTuple):
    values: list[float]
    """The log-odds of good against bad, at each of a text's reads."""
    computed: int
    predictions: Sequence[Prediction] = ()
    """One for each read. A reader may leave them out if the format has no `least_probability`."""


Reader = Engine[Sequence[Text], list[Logits]]
"""Reads the texts of one request, which share a prefix."""


def load_format(config: VerifierConfig, folder: Path, chat: bool | None = None) -> Format:
    """The config's format, tried once so that a misfit shows before the weights load."""
    from rollout.models.chat import ChatTokenizer

    tokenizer = ChatTokenizer(folder, chat, config.trust_remote_code)
    format = find_format(config.format)(tokenizer, config, read_settings(folder))
    try:
        format.encode(_PLAIN.problem, _PLAIN.steps)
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
        self._has_verdict = False
        self._without_verdict = 0
        self._next_warning = 1

    @property
    def capacity(self) -> Capacity:
        return self.reader.capacity

    @property
    def progress(self) -> int:
        return self.reader.progress

    async def run(self, request: ScoreRequest) -> Scores:
        """Raises `UsageError`, which stops the run, if the model gives no verdict on anything."""
        scores, evasion = await self._score(request)
        if evasion:
            await self._explain(evasion)
        return scores

    async def close(self) -> None:
        self._encoder.shutdown(wait=False, cancel_futures=True)
        await self.reader.close()

    async def _score(self, request: ScoreRequest) -> tuple[Scores, Prediction | None]:
        """Also gives the first prediction, if any, in which the labels are too unlikely to read."""
        config = self.format.config
        # Encoding megabytes would hold up every other request.
        if sum(map(len, request.steps)) > self._window * self.format.tokenizer.longest_token:
            return _TOO_LONG, None
        loop = asyncio.get_running_loop()
        ids, reads, question = await loop.run_in_executor(self._encoder, self._encode, request)
        if reads[-1] + 1 + len(question) > self._window:
            return _TOO_LONG, None

        known = request.known if config.level == "step" else ()
        results: list[Logits] = []
        computed = cached = 0
        if unread := reads[len(known) :]:
            texts = [Text(ids[: unread[-1] + 1], unread)]
            if question:
                texts = [Text(ids[: end + 1] + question, (end + len(question),)) for end in unread]
            results = await self.reader.run(texts)
            computed = sum(logits.computed for logits in results)
            cached = max(unread[-1] + 1 + len(question) * len(unread) - computed, 0)
            self.question_tokens += sum(min(logits.computed, len(question)) for logits in results)

        for prediction in (each for logits in results for each in logits.predictions):
            if prediction.labels < self.format.least_probability:
                return Scores("no_verdict", None, None, computed, cached), prediction
        scores = [*known, *(probability(value) for logits in results for value in logits.values)]
        step_scores = tuple(scores) if config.level == "step" else None
        score = aggregate(config.aggregate or "last", scores)
        self._has_verdict = True
        return Scores("scored", score, step_scores, computed, cached), None

    async def _explain(self, evasion: Prediction) -> None:
        """Warn ever more rarely, or stop if the model fails on the plainest solution too."""
        if not self._has_verdict:
            _, on_plain = await self._score(_PLAIN)
            if on_plain and not self._has_verdict:
                raise UsageError(
                    f"the verifier gives no verdict, even on 1 + 1 = 2: "
                    f"{self._describe(on_plain)}. Start a new run with a verifier.model that "
                    "answers without reasoning first, or a verifier.prompt that asks for one word"
                )
        self._without_verdict += 1
        if self._without_verdict == self._next_warning:
            self._next_warning *= 10
            log.warning(
                "the verifier gave no verdict, so a sample is unscored (%s on this replica): %s",
                f"{self._without_verdict:,}",
                self._describe(evasion),
            )

    def _describe(self, evasion: Prediction) -> str:
        good, bad = (spellings[0] for spellings in self.format.words)
        token = self.format.tokenizer.tokenizer.decode([evasion.likeliest])
        return (
            f"its reply would begin with {token!r}, and {good!r} and {bad!r} together have a "
            f"probability of {evasion.labels:.2g}, below {self.format.least_probability:g}"
        )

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
