"""Starts vLLM's async engine from a model's config, watches it, and ends it."""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

from rollout.base.checks import BadValue
from rollout.config.generator import GeneratorConfig
from rollout.config.model import ModelConfig
from rollout.errors import CannotLoad, RequestError
from rollout.models.guard import Guard
from rollout.models.stderr import StderrTail
from rollout.models.vllm import private
from rollout.models.vllm.arguments import check_engine_args, engine_arguments
from rollout.models.vllm.failures import Cause, more_memory, with_margin
from rollout.models.vllm.process import prepare_process
from rollout.models.vllm.speculation import start_speculating
from rollout.serving import Capacity, Occupancy, Usage

log = logging.getLogger("rollout")

_ABORT_AGAIN_SECONDS = 0.05
_CHUNK_TOKENS = 32

Take = Callable[[Any], bool]
"""Gets a `RequestOutput` with a request's newest tokens, and says whether it has had enough."""


class Vllm:
    """One `AsyncLLM`. `overrides` are further fields of `AsyncEngineArgs`, such as `runner`.

    A small GPU may hold less than `context_length`. A request that needs more than it holds
    fails, so that no result depends on which GPU it met.
    """

    def __init__(self, config: ModelConfig, folder: Path, **overrides: Any) -> None:
        check_engine_args(config)
        on_cpu = prepare_process()
        if not on_cpu and not config.gpus:
            raise BadValue("gpus", 'this vLLM needs a GPU; on a CPU, set engine to "transformers"')
        self._config = config
        self._folder = folder
        self._counter = private.token_counter()
        self._names = map(str, itertools.count())
        arguments = engine_arguments(config, folder, on_cpu) | overrides
        start_speculating(config, folder, lambda extra: self._start(config, arguments | extra))
        sizes = private.sizes_of(self.llm)
        self._held = sizes.context
        self.block_tokens = sizes.block
        self.capacity = Capacity(sizes.requests, sizes.cache_tokens, sizes.context)
        if isinstance(config, GeneratorConfig) and self._held < self.context_length:
            self._check_room(config)

    @property
    def generated(self) -> int:
        return int(self._counter.generated)

    @property
    def progress(self) -> int:
        return int(self._counter.tokens)

    @property
    def occupancy(self) -> Occupancy:
        occupancy: Occupancy = self._counter.occupancy
        return occupancy

    @property
    def children(self) -> list[int]:
        """The ids of the engine's processes."""
        return self._guard.children

    async def generate(
        self, ids: Sequence[int], max_tokens: int, take: Take | None = None, **sampling: Any
    ) -> Any:
        """The final `RequestOutput`. `sampling` holds fields of `SamplingParams`.

        If the call is cancelled, the error carries the request's `Usage`.

        With `take`, the tokens go to it in chunks, and the final output has only the last chunk.
        Counting them is then up to the caller, and so is going on after an interruption.
        """
        room = min(max_tokens, self._held - len(ids))
        if room <= 0:
            raise self._too_long()
        for _ in range(3):
            params = _sampling_params(streams=take is not None, max_tokens=room, **sampling)
            output = await self._generate_once(ids, params, take)
            reason = output.outputs[0].finish_reason
            if reason == "length" and room < max_tokens:
                raise self._too_long()
            if take or reason in ("stop", "length"):
                return output
        raise RuntimeError(f'vLLM ended the request three times with "{reason}"')

    async def encode(self, ids: Sequence[int], params: Any) -> Any:
        """The final `PoolingRequestOutput`, for `PoolingParams`."""
        if len(ids) > self._held:
            raise self._too_long()
        return await self._last(self.llm.encode(_prompt(ids), params, next(self._names)))

    async def close(self) -> None:
        await asyncio.to_thread(self._shut_down)

    async def _generate_once(self, ids: Sequence[int], params: Any, take: Take | None) -> Any:
        name = next(self._names)
        outputs = self.llm.generate(_prompt(ids), params, name)
        if take:
            outputs = self._handed_to(take, outputs, name)
        final = asyncio.create_task(self._last(outputs))
        try:
            return await asyncio.shield(final)
        except asyncio.CancelledError:
            raise asyncio.CancelledError(await self._abort(name, final)) from None

    async def _handed_to(
        self, take: Take, outputs: AsyncIterator[Any], name: str
    ) -> AsyncIterator[Any]:
        """Gives each output to `take`, and passes on only the last."""
        async for output in outputs:
            has_enough = take(output)
            if output.finished:
                yield output
            elif has_enough:
                await self.llm.abort(name)

    async def _abort(self, name: str, final: asyncio.Task[Any]) -> Usage:
        """An aborted request gives a final output too, with the tokens that it had generated."""
        try:
            while not final.done():  # vLLM ignores an abort that comes before it has the request.
                await self.llm.abort(name)
                await asyncio.wait([final], timeout=_ABORT_AGAIN_SECONDS)
        finally:
            final.cancel()
        if final.cancelled() or final.exception():
            return Usage()
        output = final.result()
        if generated := len(output.outputs[0].token_ids):
            return Usage(len(output.prompt_token_ids), generated, output.num_cached_tokens)
        return Usage()

    def _start(self, config: ModelConfig, arguments: dict[str, Any]) -> None:
        self._guard = Guard()
        self._stderr = StderrTail()
        try:
            settled = private.engine_config(arguments)
            self.context_length = private.context_of(settled)
            with self._guard.adopting(), self._stderr.capturing():
                self.llm = private.start(settled, self._counter)
        except Exception as error:
            self._guard.close()
            cause = Cause.find(self._stderr.settled_text(), error)
            if not cause.largest_batch or arguments["max_num_seqs"]:
                raise cause.at_start(config, self._folder) from error
            # The batch was vLLM's own choice.
            self._start(config, arguments | {"max_num_seqs": with_margin(cause.largest_batch)})
        except BaseException:
            self._guard.close()
            raise

    def _check_room(self, config: GeneratorConfig) -> None:
        # Rounded, since replicas on equal GPUs differ a little and should say the same.
        held = self._held // 1000 * 1000 or self._held
        cause = f"the GPU holds about {held:,} of the model's {self.context_length:,} tokens"
        if config.max_tokens is None:
            log.warning(
                "%s, and a longer solution will fail its problem. To keep such solutions as cut "
                "off, start again with max_tokens=%d, or less",
                cause,
                with_margin(held),
            )
        elif config.max_tokens >= self._held:
            self._shut_down()
            cures = [f"max_tokens={with_margin(held)}", *more_memory(config, self._folder)]
            raise CannotLoad(f"{cause}, fewer than max_tokens", cures)

    def _too_long(self) -> RequestError:
        return RequestError(
            f"the text needs more than the {self._held:,} tokens that this GPU holds, of the "
            f"model's {self.context_length:,}; resume on a larger GPU, or start a run with a lower "
            "max_tokens or context_length"
        )

    def _shut_down(self) -> None:
        try:
            private.shut_down(self.llm)
        finally:
            self._guard.close()

    async def _last(self, outputs: AsyncIterator[Any]) -> Any:
        from vllm.exceptions import VLLMValidationError

        try:
            return [output async for output in outputs][-1]
        except Exception as error:
            if private.has_died(self.llm, error):
                cause = Cause.find(await asyncio.to_thread(self._stderr.settled_text), error)
                raise cause.while_serving(self._config, self.capacity.requests) from error
            if isinstance(error, ValueError | VLLMValidationError):
                raise RequestError(f"vLLM refused the request: {error}") from error
            raise


def _prompt(ids: Sequence[int]) -> dict[str, Any]:
    return {"type": "token", "prompt_token_ids": list(ids)}


def _sampling_params(streams: bool, **sampling: Any) -> Any:
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    if streams:
        sampling |= {"output_kind": RequestOutputKind.DELTA, "stream_interval": _CHUNK_TOKENS}
    else:
        sampling |= {"output_kind": RequestOutputKind.FINAL_ONLY}
    try:
        return SamplingParams(**sampling)
    except Exception as error:
        raise RequestError(f"vLLM refused the sampling settings: {error}") from error
