"""A runtime as a command uses it: with progress on standard error, and stopped by signals."""

import contextlib
import gc
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rollout.config.settings import from_python
from rollout.errors import RunStopped
from rollout.runs.first_prompt import first_prompt
from rollout.runs.prepare import Prepared, prepare, read_run
from rollout.store.manifest import read_manifest
from rollout.store.run import Run
from rollout_actors.cluster.address import names_a_cluster
from rollout_actors.driver.driver import Driver
from rollout_actors.protocol import GC_THRESHOLDS
from rollout_actors.runtime import Runtime, has_gpus
from rollout_jobs.progress import ProgressDisplay, TrainingDisplay
from rollout_jobs.small_runs import needs_ray

if TYPE_CHECKING:
    from rollout.training.job import TrainingJob


class TerminalRuntime(Runtime):
    def execute(self, prepared: Prepared) -> str | None:
        with _quiet_output(), _collecting_seldom():
            manifest, samples = prepared.writer.manifest, _samples_due(prepared)
            display = ProgressDisplay(manifest.simulated, samples, manifest.finds_answers)
            if prepared.todo.remaining and not self.is_connected:
                print("joining Ray" if names_a_cluster() else "starting Ray", file=sys.stderr)
            execution = self.start(prepared)
            with _interrupting(execution.driver), display:
                return execution.wait(display.update)

    def train(self, job: "TrainingJob") -> None:
        from rollout_actors.supervising import train_to_end

        with _quiet_output():
            train_to_end(job, self.clear_for(job), TrainingDisplay())


def show_first_prompt(prepared: Prepared) -> None:
    if prepared.todo.remaining and (first := first_prompt(prepared.config, prepared.todo.first)):
        print(first.shown(), file=sys.stderr)


def run_to_end(arguments: Sequence[str], settings: Mapping[str, Any]) -> Run:
    config = read_run(arguments, from_python(settings))
    prepared = prepare(config, has_gpus=has_gpus)
    show_first_prompt(prepared)
    with TerminalRuntime(local=not needs_ray(prepared)) as runtime:
        if stopped := runtime.execute(prepared):
            raise RunStopped(stopped)
    return Run(prepared.writer.folder.url)


def _samples_due(prepared: Prepared) -> int | None:
    """Known only where every problem gets n, and none comes from a journal or an earlier run."""
    strategy, todo = prepared.config.strategy, prepared.todo
    structure = strategy.structure()
    is_fixed = structure.independent in ("sample", "chain") and not structure.labels_steps
    if not is_fixed or prepared.stage != "generate" or prepared.reuse:
        return None
    return None if read_manifest(prepared.writer.folder) else todo.remaining * strategy.n


def _quiet_output() -> contextlib.AbstractContextManager[object]:
    """Ray tells of a dead worker on standard output, which is for results."""
    return contextlib.redirect_stdout(sys.stderr)


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    usual = gc.get_threshold()
    gc.set_threshold(*GC_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextlib.contextmanager
def _interrupting(driver: Driver) -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP commit what is finished. A second Ctrl-C does not wait."""

    def interrupt(number: int, frame: object) -> None:
        driver.interrupt("interrupted")
        signal.signal(signal.SIGINT, signal.default_int_handler)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` asks the run to go on.
        numbers.append(signal.SIGHUP)
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                restore.callback(signal.signal, number, signal.signal(number, interrupt))
        yield
