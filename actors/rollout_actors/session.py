"""`rollout.Session`: load models once, and solve many times."""

import asyncio
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

from rollout.config.settings import from_python, merge, read_overrides, read_settings
from rollout.errors import RunStopped
from rollout.runs.prepare import load_run, prepare
from rollout.runs.session_call import settings_for_call
from rollout.store.run import Run
from rollout_actors.runtime import Execution, Runtime, Watch

PathLike = str | os.PathLike[str]


class Session:
    """Models load at the first `solve`, and stay loaded until `close` or the end of a `with`.

    `arguments` are a recipe and `key=value` overrides, and `settings` are sections, as in
    `generator={"model": ...}`. With `local=True` all runs in this process, with no Ray. `watch` is
    called twice a second with the progress of a call.
    """

    def __init__(
        self, *arguments: PathLike, local: bool = False, watch: Watch | None = None, **settings: Any
    ) -> None:
        given = read_settings([os.fspath(argument) for argument in arguments])
        self._settings = merge(given, from_python(settings))
        load_run(self._settings)  # So that a mistake shows where it was made.
        self._watch = watch
        self._last: Mapping[str, Any] = {}
        """The last call's config. Its revisions keep a model loaded though the hub moves on."""
        self._runtime = Runtime(local)
        # As when a notebook's cell runs again: the old models must not keep their GPU.
        weakref.finalize(self, _close_soon, self._runtime).atexit = False

    def solve(
        self, problems: Any = None, *overrides: str, output: PathLike | None = None, **settings: Any
    ) -> Run:
        """Solve `problems`, with `overrides` and `settings` laid over the session's for this call.

        `problems` is a list of strings or dicts, a DataFrame, an Arrow table, a `Dataset` or a
        path. Raises `UsageError` if nothing could start, and `RunStopped` if the run was cut
        short. Problems that failed are in the result's `failures()`.
        """
        url, execution = self._start(problems, overrides, output, settings)
        return _result(url, execution.wait(self._watch))

    async def asolve(
        self, problems: Any = None, *overrides: str, output: PathLike | None = None, **settings: Any
    ) -> Run:
        """As `solve`. Cancelling it commits what is finished, and stops that run alone."""
        starting = asyncio.ensure_future(
            asyncio.to_thread(self._start, problems, overrides, output, settings)
        )
        try:
            url, execution = await asyncio.shield(starting)
        except asyncio.CancelledError:
            starting.add_done_callback(_stop_once_started)
            raise
        return await asyncio.to_thread(_result, url, await execution.await_end(self._watch))

    def close(self) -> None:
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await asyncio.to_thread(self.close)

    def _start(
        self,
        problems: Any,
        overrides: Sequence[str],
        output: PathLike | None,
        settings: dict[str, Any],
    ) -> tuple[str, Execution]:
        changes = merge(read_overrides(overrides), from_python(settings))
        if output is not None:
            changes["output"] = os.fspath(output)
        with settings_for_call(self._settings, changes, problems) as call:
            config = load_run(call.settings)
            prepared = prepare(config, has_gpus=self._runtime.has_gpus, pins=self._last)
        self._last = prepared.writer.manifest.config
        return prepared.writer.folder.url, self._runtime.start(prepared, call.is_temporary)


def _close_soon(runtime: Runtime) -> None:
    """The collector may run on any thread, the runtime's own included."""
    if not runtime.is_closed:
        threading.Thread(target=runtime.close, name="rollout-closing", daemon=True).start()


def _result(url: str, stopped: str | None) -> Run:
    if stopped:
        raise RunStopped(stopped)
    return Run(url)


def _stop_once_started(starting: "asyncio.Future[tuple[str, Execution]]") -> None:
    if not starting.cancelled() and not starting.exception():
        _, execution = starting.result()
        execution.driver.interrupt("interrupted")
