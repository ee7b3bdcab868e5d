"""Reads a text's scores on vLLM: in one pass, or with a request that ends at each position."""

import asyncio
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from rollout.errors import RequestError
from rollout.models.vllm import Vllm
from rollout.serving import Capacity
from rollout.verifiers.formats.format import Ids, Labels
from rollout.verifiers.scoring import Logits, Prediction, Text

log = logging.getLogger("rollout")

_LOGITS_SHARE = 0.1
"""What logits at every position add to the cost of reading, for a model of about 8B."""
_REQUEST_TOKENS = 16
"""What a request costs besides its tokens, in tokens: its logits, its prefix's keys and values."""
_PADDING = -1


@dataclass
class Reading:
    """What one request gave. It always has the log-odds at its last position."""

    values: Mapping[int, float]
    """By position."""
    computed: int
    predictions: Mapping[int, Prediction] = field(default_factory=dict)


class Readout(Protocol):
    async def read(self, ids: Ids, earlier: Sequence[int]) -> Reading:
        """Read the last of `ids`, and those of the `earlier` positions that one pass can give."""
        ...


class VllmReader:
    def __init__(self, engine: Vllm, readout: Readout) -> None:
        self._engine = engine
        self._readout = readout

    @property
    def capacity(self) -> Capacity:
        return self._engine.capacity

    @property
    def progress(self) -> int:
        return self._engine.progress

    async def run(self, request: Sequence[Text]) -> list[Logits]:
        *shorter, longest = request
        # The longest goes first, and leaves in the cache nearly all that the others need.
        last = await self._read(longest)
        return [*await asyncio.gather(*map(self._read, shorter)), last]

    async def close(self) -> None:
        await self._engine.close()

    async def _read(self, text: Text) -> Logits:
        *earlier, last = sorted(set(text.reads))
        first = await self._readout.read(text.ids[: last + 1], earlier)
        left = [place for place in earlier if place not in first.values]
        rest = await asyncio.gather(*(self._readout.read(text.ids[: p + 1], ()) for p in left))
        values: dict[int, float] = {}
        predictions: dict[int, Prediction] = {}
        for reading in (first, *rest):
            values |= reading.values
            predictions |= reading.predictions
        return Logits(
            [values[place] for place in text.reads],
            sum(reading.computed for reading in (first, *rest)),
            [predictions[place] for place in text.reads if place in predictions],
        )


def one_pass_is_cheaper(reads: Sequence[int], block: int) -> bool:
    """A pass makes logits at every position between the first read and the last.

    A request for each read makes none of those, but computes half a cache block again, on average.
    """
    for_the_pass = _LOGITS_SHARE * (reads[-1] - reads[0])
    for_the_requests = (len(reads) - 1) * (block / 2 + _REQUEST_TOKENS)
    return for_the_pass < for_the_requests


class LabelReadout:
    """For a language model, whose score is the probability of its good and its bad tokens.

    One pass gives no likeliest token, so a format that needs predictions must not allow it.
    """

    def __init__(self, engine: Vllm, labels: Labels, allow_pass: bool) -> None:
        self._engine = engine
        self._labels = labels
        self._wanted = [*labels.good, *labels.bad]
        self._allow_pass = allow_pass

    async def read(self, ids: Ids, earlier: Sequence[int]) -> Reading:
        if not (self._allow_pass and earlier):
            return await self._read_last(ids)
        if not one_pass_is_cheaper([*earlier, len(ids) - 1], self._engine.block_tokens):
            return await self._read_last(ids)
        try:
            return await self._read_all(ids, earlier)
        except RequestError as refusal:
            reading = await self._read_last(ids)  # Raises too, if the text is to blame.
            if self._allow_pass:
                log.info("the verifier takes one request for each step, as %s", refusal)
            self._allow_pass = False
            return reading

    async def _read_last(self, ids: Ids) -> Reading:
        output = await self._generate(ids)
        good, bad = self._sides(self._last_row(output))
        # The log-probabilities are over the whole vocabulary, and the token is the greedy one.
        prediction = Prediction(math.exp(good) + math.exp(bad), output.outputs[0].token_ids[0])
        last = len(ids) - 1
        return Reading({last: good - bad}, _computed(ids, output), {last: prediction})

    async def _read_all(self, ids: Ids, earlier: Sequence[int]) -> Reading:
        """vLLM takes from its cache only what lies before `start`, and the last row is apart."""
        start, last = earlier[0], len(ids) - 1
        wanted = np.full((last - start, len(self._wanted)), _PADDING, np.int32)
        wanted[[place - start for place in earlier]] = self._wanted
        output = await self._generate(
            ids,
            prompt_logprob_token_ids=wanted,
            prompt_logprob_start=start,
            skip_reading_prefix_cache=False,
        )
        rows = {last: self._last_row(output)}
        # vLLM 0.32 may take more from its cache, and then gives no rows.
        if (found := output.prompt_token_id_logprobs) is not None:
            rows |= {place: found[place - start].tolist() for place in earlier}
        sides = {place: self._sides(row) for place, row in rows.items()}
        values = {place: good - bad for place, (good, bad) in sides.items()}
        return Reading(values, _computed(ids, output))

    async def _generate(self, ids: Ids, **more: Any) -> Any:
        more |= {"temperature": 0.0, "detokenize": False, "logprob_token_ids": self._wanted}
        return await self._engine.generate(ids, max_tokens=1, **more)

    def _last_row(self, output: Any) -> list[float]:
        found = output.outputs[0].logprobs[0]
        return [found[token].logprob for token in self._wanted]

    def _sides(self, row: Sequence[float]) -> tuple[float, float]:
        """The log-probability of any good token, and of any bad one."""
        count = len(self._labels.good)
        return float(np.logaddexp.reduce(row[:count])), float(np.logaddexp.reduce(row[count:]))


class PooledReadout:
    """For a model with a head. Token pooling gives every position that was not in the cache."""

    def __init__(self, engine: Vllm, task: str) -> None:
        self._engine = engine
        self._task = task

    async def read(self, ids: Ids, earlier: Sequence[int]) -> Reading:
        from vllm import PoolingParams

        params = PoolingParams(
            task=self._task, use_activation=False, skip_reading_prefix_cache=False
        )
        output = await self._engine.encode(ids, params)
        data, computed = output.outputs.data, _computed(ids, output)
        rows = data.reshape(-1, data.shape[-1])
        places = [len(ids) - 1]
        # After a preemption rows may be missing or doubled, and only the last is sure of its place.
        if len(rows) == computed:
            places += [place for place in earlier if place >= len(ids) - computed]
        values = {}
        for place in places:
            *bad, good = rows[place - len(ids)].tolist()
            values[place] = good - sum(bad)
        return Reading(values, computed)


def _computed(ids: Ids, output: Any) -> int:
    return len(ids) - int(output.num_cached_tokens or 0)
