"""How the commands that write a run carry it out, and what they print at its end."""

import logging
import os

from rollout.errors import RunStopped, reworded
from rollout.runs.prepare import Prepared
from rollout.store.run import Run
from rollout_jobs.commands.status import print_status
from rollout_jobs.terminal import TerminalRuntime

log = logging.getLogger("rollout")


def has_gpus() -> bool:
    from rollout_actors.cluster.connection import has_gpus as cluster_has_gpus

    return cluster_has_gpus()


def execute(prepared: Prepared) -> int:
    """Gives the exit status."""
    writer = prepared.writer
    # Graders run on this machine in any case. On a cluster, Ray tells whether the output lasts.
    needs_no_ray = prepared.stage == "grade" and not os.environ.get("RAY_ADDRESS")
    with TerminalRuntime(local=needs_no_ray) as runtime:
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
