"""Hosts one engine. Requests come in batches, and each result leaves as soon as it is of use.

Every request gets one reply: its result, a `Fault`, or the `Usage` of one that was cancelled.
Until then, a long generation is reported in pieces, so that another replica could finish it.
"""

import asyncio
import contextlib
import logging
import os
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from rollout import errors
from rollout.config.generator import GeneratorConfig
from rollout.config.verifier import VerifierConfig
from rollout.core.generation import GenerateRequest
from rollout.core.pieces import ContinuedRequest, Piece
from rollout.core.scoring import SharedScoreRequest
from rollout.core.trace import SharedPrefix
from rollout.engines import build_generator
from rollout.engines.drafts import Draft
from rollout.runs.specs import Spec
from rollout.serving import Engine, Occupancy, Request, Usage
from rollout.verifiers import build_verifier
from rollout_actors.protocol import Collected, Fault, Mail, Ready, ReplicaLeft
from rollout_actors.replies import Replies
from rollout_actors.results import checked_capacity, checked_result

log = logging.getLogger("rollout")

PIECE_SECONDS = 2.0
LONG_TOKENS = 256
"""A shorter text is not worth reporting."""


class Replica:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._engine: Engine[Any, Any]
        # Our local engines make their results themselves. Any other's may hold anything.
        self._checks_results = not spec.loads_weights and spec.replicas.engine != "simulated"
        self._phase = "fetching"
        self._running: dict[int, asyncio.Task[None]] = {}
        self._replies = Replies()
        self._drafts: dict[int, Draft] = {}
        self._pieces_due = 0.0
        self._is_leaving = False

    async def start(self) -> Ready | Fault:
        try:
            return await asyncio.to_thread(self._load)
        except Exception as error:
            return _fault(error)

    def leave(self) -> None:
        """Its node is draining. The pool hears of that at once, with every token written."""
        self._is_leaving = True
        self._replies.hurry()

    async def loading(self) -> int:
        if self._is_leaving:
            raise ReplicaLeft
        if self._phase == "queueing":
            return time.monotonic_ns()  # The replica ahead of it has a deadline of its own.
        if self._phase == "fetching" and self._spec.loads_weights:
            from rollout.models.files import fetched_bytes

            return await asyncio.to_thread(fetched_bytes, self._spec.replicas)
        return -1

    async def submit(self, mail: Mail) -> None:
        self._replies.expect(mail)
        for ticket, request in mail.requests:
            self._running[ticket] = asyncio.create_task(self._serve(ticket, request))
        for ticket in mail.cancelled:
            if task := self._running.pop(ticket, None):
                task.cancel()
                task.add_done_callback(partial(self._reply_if_never_begun, ticket))

    async def collect(self) -> Collected:
        results = await self._replies.take()
        progress = self._engine.progress
        tokens = getattr(self._engine, "generated", progress)
        reported = getattr(self._engine, "occupancy", None)
        occupancy = reported if isinstance(reported, Occupancy) else None
        pieces = self._take_pieces()
        return Collected(results, progress, tokens, (), occupancy, pieces, self._is_leaving)

    async def close(self) -> None:
        await self.submit(Mail(cancelled=list(self._running)))
        if self._phase == "serving":
            await self._engine.close()

    def _take_pieces(self) -> list[tuple[int, Piece]]:
        now = asyncio.get_running_loop().time()
        if now < self._pieces_due and not self._is_leaving:
            return []
        self._pieces_due = now + PIECE_SECONDS
        least = 1 if self._is_leaving else LONG_TOKENS
        news = ((ticket, draft.take_new(least)) for ticket, draft in self._drafts.items())
        return [(ticket, piece) for ticket, piece in news if piece]

    async def _serve(self, ticket: int, request: Request[Any]) -> None:
        draft = None
        if isinstance(request, ContinuedRequest):
            draft = self._drafts[ticket] = Draft(request.kept)
            request = request.plain()
        elif isinstance(request, GenerateRequest):
            draft = self._drafts[ticket] = Draft()
        try:
            result = await served(self._engine, request, self._checks_results, draft)
        except asyncio.CancelledError as error:
            if ticket in self._running:
                result = Fault(Exception, "the engine cancelled the request")
            else:
                result = Usage.carried_by(error)
        except Exception as error:
            result = _fault(error)
        self._running.pop(ticket, None)
        self._drafts.pop(ticket, None)
        self._replies.add(ticket, result)

    def _reply_if_never_begun(self, ticket: int, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._replies.add(ticket, Usage())

    def _load(self) -> Ready:
        spec = self._spec
        folder = parameters = None
        if spec.loads_weights:
            from rollout.models.files import fetch, parameter_count

            folder = fetch(spec.replicas)
            parameters = parameter_count(folder)
        self._phase = "queueing"
        with _turn_on_gpu(spec.replicas.shares_gpu):
            self._phase = "loading"
            self._engine = _build(spec, folder)
        self._phase = "serving"
        return Ready(checked_capacity(self._engine.capacity), parameters)


async def served(
    engine: Engine[Any, Any], request: Request[Any], check: bool = True, draft: Draft | None = None
) -> Any:
    """An engine gets and gives plain values, whatever a request and its result share on the way."""
    whole: Any = request
    if isinstance(request, GenerateRequest) and isinstance(request.prefix, SharedPrefix):
        whole = replace(request, prefix=request.prefix.whole())
    elif isinstance(request, SharedScoreRequest):
        whole = request.whole()
    if draft:
        draft.offer(whole)
    result = await engine.run(whole)
    if check:
        result = checked_result(whole, result)
    return result.without(whole.known) if isinstance(request, SharedScoreRequest) else result


def _build(spec: Spec, folder: Path | None) -> Engine[Any, Any]:
    if isinstance(spec.config, GeneratorConfig):
        return build_generator(spec.config, folder)
    if isinstance(spec.config, VerifierConfig):
        return build_verifier(spec.config, folder)
    from rollout.grading.grader import GraderEngine

    return GraderEngine(spec.config, in_a_run=True)


def _turn_on_gpu(shared: bool) -> contextlib.AbstractContextManager[object]:
    """Engines that share a GPU start one at a time: each measures the free memory as it loads."""
    if not shared:
        return contextlib.nullcontext()
    device = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    return FileLock(os.path.join(tempfile.gettempdir(), f"rollout-{os.getuid()}-gpu-{device}.lock"))


def _fault(error: Exception) -> Fault:
    known = [kind for kind in type(error).__mro__ if kind in vars(errors).values()]
    if isinstance(error, errors.RolloutError):
        cures = error.cures if isinstance(error, errors.EngineError) else ()
        return Fault(known[0], str(error), cures, error.is_final)
    log.error("the engine failed", exc_info=error)
    return Fault(Exception, f"{type(error).__name__}: {error}")
