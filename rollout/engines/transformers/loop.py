"""Continuous batching: requests join the batch between steps, and leave it as they finish."""

import contextlib
import threading
from collections import deque
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any

import torch

from rollout.core.generation import Completion
from rollout.core.pieces import Piece
from rollout.engines.transformers.batch import Batch
from rollout.engines.transformers.sampler import Draw, sample_with_logprobs
from rollout.engines.turn import Turn
from rollout.errors import RequestError
from rollout.models.forward import BatchRow, Forward
from rollout.models.prefix_cache import Ids, PrefixCache
from rollout.serving import Usage


@dataclass(eq=False)
class Submission:
    turn: Turn
    random: torch.Generator
    future: Future[Completion] = field(default_factory=Future)
    cached_tokens: int | None = None

    @property
    def context(self) -> Ids:
        """All but the last token, which the next step reads."""
        return tuple(self.turn.ids[:-1])

    def settle(self, outcome: Completion | Exception) -> None:
        with contextlib.suppress(InvalidStateError):  # The caller may cancel at any moment.
            if isinstance(outcome, Exception):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)


class DecodeLoop:
    """Any thread may append to `waiting`, and call `cancel` or `since`. One thread calls `step`.

    Two thirds of `max_bytes` hold the running rows, and the rest holds prefixes for later ones.
    A row that outgrows the memory goes back to the head of the queue, and loses only time.
    """

    @torch.inference_mode()
    def __init__(self, model: Any, max_rows: int, max_bytes: int) -> None:
        self.waiting: deque[Submission] = deque()
        self._max_rows = max_rows
        self._decoded_tokens = self.generated_tokens = 0
        self._pushing = threading.Lock()
        self._cache = PrefixCache(max_bytes // 3)
        self._forward = Forward(model, self._cache)
        [probe] = self._forward.read([BatchRow((0,), (0,))], with_kv=True)
        assert probe.kv is not None
        self._no_kv = probe.kv[..., :0, :]
        self.batch: Batch[Submission] = Batch(
            model, probe.kv, max_bytes * 2 // 3 // probe.kv.nbytes
        )

    @property
    def computed_tokens(self) -> int:
        return self._forward.computed_tokens + self._decoded_tokens

    @property
    def busy(self) -> bool:
        return bool(self.waiting or len(self.batch))

    def cancel(self, job: Submission) -> Usage:
        """The job gets no further token, so its cost is final."""
        with self._pushing:
            job.future.cancel()
            return job.turn.usage(job.cached_tokens)

    def since(self, job: Submission, start: int) -> Piece | None:
        with self._pushing:
            return job.turn.since(start)

    @torch.inference_mode()
    def step(self) -> None:
        for job in self.batch.keys:
            if job.future.cancelled():
                self.batch.remove(job)
        for job in self.batch.full():
            kv = self.batch.remove(job)
            if self.batch.reserve(job, kv.shape[-2]):
                self.batch.fill(job, kv)
            else:
                self._cache.insert(job.context, kv)
                self.waiting.appendleft(job)
        while admitted := self._admit():
            self._prefill(admitted)
        if jobs := self.batch.keys:
            self._decode(jobs)

    def _admit(self) -> dict[Ids, list[Submission]]:
        """The next jobs that fit, by context. Their contexts make a few passes of the model."""
        admitted: dict[Ids, list[Submission]] = {}
        while self.waiting and len(self.batch) < self._max_rows:
            job = self.waiting[0]
            if not job.future.cancelled():
                if sum(map(len, admitted)) > 8 * self._forward.pass_tokens:
                    break
                if not self.batch.reserve(job, len(job.turn.ids) - 1):
                    break
                admitted.setdefault(job.context, []).append(job)
            self.waiting.popleft()
        return admitted

    def _prefill(self, admitted: dict[Ids, list[Submission]]) -> None:
        unread = []
        for ids, jobs in admitted.items():
            if (node := self._cache.lookup(ids)).end < len(ids):
                unread.append(BatchRow(ids, (len(ids) - 1,)))
            else:
                self._seat(jobs, self._cache.gather(node) if ids else self._no_kv, computed=0)
        for row, reading in zip(unread, self._forward.read(unread, with_kv=True), strict=True):
            assert reading.kv is not None
            self._seat(admitted[row.ids], reading.kv, reading.computed)

    def _seat(self, jobs: list[Submission], kv: torch.Tensor, computed: int) -> None:
        for job in jobs:
            self.batch.fill(job, kv)
            if job.cached_tokens is None:
                job.cached_tokens = max(kv.shape[-2] - computed, 0)
            computed = 0

    def _decode(self, jobs: list[Submission]) -> None:
        logits = self.batch.step([job.turn.ids[-1] for job in jobs])
        self._decoded_tokens += len(jobs)
        draws = [Draw(job.turn.request.sampling, job.turn.ids, job.random) for job in jobs]
        for job, (token, logprobs) in zip(jobs, sample_with_logprobs(logits, draws), strict=True):
            if token is None:
                self.batch.remove(job)
                job.settle(RequestError("the model's output is not finite; try dtype=float32"))
                continue
            read = len(job.turn.ids)
            with self._pushing:
                if job.future.cancelled():
                    continue
                job.turn.push(token, logprobs)
                self.generated_tokens += 1
            if job.turn.finish:
                self._unseat(job)
                job.settle(job.turn.completion(job.cached_tokens))
            elif len(job.turn.ids) > read + 1:  # The turn closed the reasoning.
                self._unseat(job)
                self.waiting.appendleft(job)

    def _unseat(self, job: Submission) -> None:
        kv = self.batch.remove(job)
        self._cache.insert(tuple(job.turn.ids[: kv.shape[-2]]), kv)
