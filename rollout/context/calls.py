"""The requests of one problem: their seeds and keys, their replay, and their cancellation."""

import asyncio
import dataclasses
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, Protocol, Self, TypeVar, cast

from rollout.base.hashing import digest, digest_after, hash63
from rollout.context.abridged_keys import prefix_parts
from rollout.context.bill import Bill
from rollout.context.roles import GeneratorRole
from rollout.core.generation import Completion, GenerateRequest, Prefix, Sampling
from rollout.core.grading import GradeOneRequest
from rollout.core.messages import Message
from rollout.core.outcome import Result
from rollout.core.pieces import Piece, continued
from rollout.core.scoring import ScoreRequest, Scores
from rollout.core.trace import text_length
from rollout.serving import Request, Usage

R = TypeVar("R")


class Submitted(Protocol[R]):
    """A request that a pool has taken."""

    key: str | None
    """Under which the pool journals the pieces of a long generation."""
    cohort: object
    """If not None, its result is of use only with those of the requests that have the same."""

    @property
    def future(self) -> asyncio.Future[R]: ...

    @property
    def is_running(self) -> bool:
        """Whether a replica has it, so that cancelling it would waste what it has cost."""
        ...

    def withdraw(self) -> asyncio.Future[Usage]:
        """Cancel the request wherever it is. Gives its cost, once the engine has let go of it."""
        ...


class Submit(Protocol):
    def __call__(self, role: str, request: Request[R]) -> Submitted[R]:
        """Send a request to the pool that has a role."""
        ...


Journal = Callable[[str, Result], None]
"""Hands a finished request, or a piece of a running one, to the journal."""

Draw = Callable[[str, object], tuple[str, asyncio.Future[Completion]]]
"""Starts the request for a place in the tree, in a cohort, and gives its key and its result."""

_UNTIL_REASONING_ENDS = (
    *("</think>", "[/THINK]", "</seed:think>", "</thought>"),
    "<|end|><|start|>assistant<|channel|>final<|message|>",
)
"""Stands for any closing tag in a request's key. Stored runs depend on it, so it never changes."""


def score_key(verifier: str, request: ScoreRequest) -> str:
    return digest(*_scored(verifier, request))


def score_keys_after(verifier: str, start: ScoreRequest) -> Callable[..., str]:
    """Gives the key of `start` with the further steps that it is called with."""
    return digest_after(*_scored(verifier, start))


def _scored(verifier: str, request: ScoreRequest) -> tuple[str, ...]:
    shape = f"{request.finished} {request.counts[1]}"
    return verifier, shape, request.problem, *request.steps


class InProgress:
    """Entered by each call that stores what it has when it is cancelled."""

    def __init__(self) -> None:
        self._count = 0
        self._none_left: asyncio.Event | None = None

    def __enter__(self) -> None:
        self._count += 1

    def __exit__(self, *_: object) -> None:
        self._count -= 1
        if self._none_left and not self._count:
            self._none_left.set()

    async def wait(self) -> None:
        if self._count:
            self._none_left = asyncio.Event()
            await self._none_left.wait()


class Calls:
    """Every result and every cancelled request goes on the `bill`, whoever is left to await it."""

    def __init__(
        self,
        scope: str,
        submit: Submit,
        record: Journal,
        replay: Mapping[str, Result],
        bill: Bill,
        accepts_refusals: bool = False,
    ) -> None:
        """`scope` is the run's seed and the problem's id, from which every seed follows."""
        self._scope = scope
        self._submit = submit
        self._record = record
        self._replay = replay
        self._bill = bill
        self._accepts_refusals = accepts_refusals
        self._open: dict[asyncio.Future[Any], Submitted[Any]] = {}
        """Requests that are not on the bill yet."""
        self._unsettled: set[asyncio.Future[Any]] = set()
        """The costs of cancelled requests, which their replicas have yet to give."""
        self._held: asyncio.Future[Any] | None = None
        """Once the problem has failed, what its other tasks get in place of a new request."""
        self.in_progress = InProgress()
        self._accepting = True
        self._journalling = True

    def generate(
        self,
        role: GeneratorRole,
        messages: tuple[Message, ...],
        prefix: Prefix,
        sampling: Sampling,
        places: Iterable[str],
        offsets: bool = False,
    ) -> list[tuple[str, asyncio.Future[Completion]]]:
        """Start one request for each place in the tree, and give its key and its result."""
        draw = self.drawing(role, messages, prefix, sampling, offsets)
        return [draw(place, None) for place in places]

    def drawing(
        self,
        role: GeneratorRole,
        messages: tuple[Message, ...],
        prefix: Prefix,
        sampling: Sampling,
        offsets: bool = False,
        closing: str | None = None,
    ) -> Draw:
        """Work out what requests that differ only in their place have in common.

        The requests also pause at `closing`, the tag that ends the reasoning which `prefix` is in.
        """
        stop = sampling.stop
        if closing:
            sampling = dataclasses.replace(sampling, stop=(*stop, closing))
            stop += _UNTIL_REASONING_ENDS
        varying = f"{sampling.temperature!r} {sampling.max_new_tokens} {stop!r} {prefix.opened}"
        turns = (part for message in messages for part in message)
        shared = digest(role.identity, varying, *prefix_parts(prefix, role.abridged_keys), *turns)
        # After a prefix, an empty reply would pass for the model's own end of that solution.
        accepts_refusal = self._accepts_refusals and not text_length(prefix)

        def draw(place: str, cohort: object) -> tuple[str, asyncio.Future[Completion]]:
            seed = hash63(f"{place} {self._scope}")
            key = digest(f"{shared} {seed}")
            request = GenerateRequest(messages, sampling, seed, prefix, offsets, accepts_refusal)
            return key, self.start(role.name, request, key, cohort)

        return draw

    def start(
        self, role: str, request: Request[R], key: str | None = None, cohort: object = None
    ) -> asyncio.Future[R]:
        """A request with a key is journalled, and is never made twice. Cancel it by its future."""
        if not self._accepting:
            raise asyncio.CancelledError
        if self._held:
            return self._held
        if key is not None and key in self._replay:
            stored = self._replay[key]
            if not isinstance(stored, Piece):
                self._bill.add_replayed(key, stored)
                future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
                future.set_result(cast(R, stored))
                return future
            request = cast(Request[R], continued(cast(GenerateRequest, request), [stored]))
        submitted = self._submit(role, request)
        submitted.key, submitted.cohort = key, cohort
        self._open[submitted.future] = submitted
        submitted.future.add_done_callback(partial(self._finished, key, request, submitted))
        return submitted.future

    async def wait_for(self, futures: Collection[asyncio.Future[Any]]) -> None:
        """Wait for all. If one fails, those that are running finish and the rest are cancelled."""
        try:
            for future in futures:
                await future
        except Exception:
            running = self._running().intersection(futures)
            _cancel(future for future in futures if future not in running)
            await _finish(running)
            raise
        finally:
            _cancel(futures)

    async def gather(self, tasks: Iterable[asyncio.Task[R]]) -> list[R]:
        """As `asyncio.gather`, but a failure is raised once the running requests have finished."""
        try:
            return await asyncio.gather(*tasks)
        except Exception:
            await _finish(self._running())
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """After a failure, running requests go on to the journal: a resume would need them all."""
        try:
            if isinstance(error, Exception):
                self._held = asyncio.get_running_loop().create_future()
                while running := self._running():
                    await _finish(running)
        finally:
            self._journalling = False
            self._cancel_all()

    async def settle(self) -> None:
        """Cancel whatever is still running, and wait until all of it is on the bill."""
        self._cancel_all()
        while self._open:  # Each is done, and its callback is already due.
            await asyncio.sleep(0)
        while self._unsettled:
            await asyncio.wait(set(self._unsettled))
        await self.in_progress.wait()

    def _running(self) -> set[asyncio.Future[Any]]:
        """With those that have just finished, and are yet to reach the journal."""
        return {future for future, each in self._open.items() if each.is_running or future.done()}

    def _cancel_all(self) -> None:
        self._accepting = False
        _cancel(self._open)
        if self._held:
            self._held.cancel()

    def _finished(
        self,
        key: str | None,
        request: Request[Any],
        submitted: Submitted[Any],
        future: asyncio.Future[Any],
    ) -> None:
        del self._open[future]
        if future.cancelled():
            usage = submitted.withdraw()
            if key is not None and not isinstance(request, GradeOneRequest):
                self._unsettled.add(usage)
                usage.add_done_callback(partial(self._withdrawn, request))
        elif future.exception() is None and key is not None:
            result = future.result()
            if isinstance(request, GenerateRequest) and not request.offsets:
                result = _without_spent_ids(result)
            self._charge(key, result, _fits(request, result))

    def _withdrawn(self, request: Request[Any], future: asyncio.Future[Usage]) -> None:
        """The cost is journalled as an empty result, under a key that no request has."""
        self._unsettled.discard(future)
        usage = future.result()
        key = digest("cancelled", uuid.uuid4().hex)
        if isinstance(request, ScoreRequest):
            if tokens := usage.computed_tokens:
                self._charge(
                    key, Scores("no_verdict", None, None, tokens, usage.cached_tokens or 0)
                )
        elif usage.generated_tokens is None:
            self._bill.uncounted = True
        elif usage.generated_tokens:
            cost = usage.prompt_tokens, usage.generated_tokens, usage.cached_tokens
            self._charge(key, Completion("", "pause", *cost))

    def _charge(self, key: str, result: Result, journal: bool = True) -> None:
        self._bill.add(result)
        if journal and self._journalling:
            self._record(key, result)


def has_result(future: asyncio.Future[Any]) -> bool:
    return future.done() and not future.cancelled() and future.exception() is None


def _cancel(futures: Iterable[asyncio.Future[Any]]) -> None:
    for future in futures:
        future.cancel()


async def _finish(futures: Collection[asyncio.Future[Any]]) -> None:
    if futures:
        await asyncio.wait(futures)


def _fits(request: Request[Any], result: Result) -> bool:
    """A result that can only fail its problem is not replayed, or no resume could get past it."""
    if isinstance(request, ScoreRequest) and isinstance(result, Scores):
        return result.fits(request)
    return True


def _without_spent_ids(completion: Completion) -> Completion:
    """Only a text that can be continued needs its ids."""
    if completion.ids and completion.finish != "pause":
        return dataclasses.replace(completion, ids=b"")
    return completion
