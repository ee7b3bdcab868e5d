"""How the commands that write a run carry it out, and what they print at its end."""

import logging

from rollout.errors import RunStopped, reworded
from rollout.runs.prepare import Prepared
from rollout.store.run import Run
from rollout_actors.runtime import has_gpus as has_gpus
from rollout_jobs.commands.status import print_status
from rollout_jobs.small_runs import needs_ray
from rollout_jobs.terminal import TerminalRuntime

log = logging.getLogger("rollout")


def execute(prepared: Prepared) -> int:
    """Gives the exit status."""
    writer = prepared.writer
    with TerminalRuntime(local=not needs_ray(prepared)) as runtime:
        stopped = runtime.execute(prepared)
    if stopped and not writer.has_written:
        raise RunStopped(reworded(stopped, f"stopped: {stopped}"))
    if stopped:
        log.warning("stopped: %s", stopped)
    is_incomplete = False
    if writer.has_written:
        is_incomplete = print_status(Run(writer.folder.url)).incomplete is not None
    if stopped:
        advice = "what is finished is kept; run the same command again to resume"
        raise RunStopped(reworded(stopped, advice))
    if writer.failed:
        log.warning("run the same command again to retry the problems that failed")
    return 1 if writer.failed or is_incomplete else 0
