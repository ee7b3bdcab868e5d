"""Prints a Ray job's log until the job ends: every line once, however often the line drops."""

import asyncio
import contextlib
import logging
import sys
import time

import aiohttp

from rollout.errors import RunStopped, UsageError
from rollout_actors.cluster.jobs_api import CONNECTION_ERRORS, JobDetails, JobsClient
from rollout_actors.cluster.ray_private import JOB_LOG_LINE, is_not_found

log = logging.getLogger("rollout")

PATIENCE_SECONDS = 600.0
_RETRY_SECONDS = 1.0
_SILENCE_SECONDS = 120.0
"""A connection can die with no sign, so one that is silent for this long is opened anew."""


def follow(client: JobsClient, job: str) -> JobDetails:
    """Raises `RunStopped` if the job can no longer be seen."""
    printer, lost_at = _Printer(), None
    while True:
        try:
            details = client.get_job_info(job)
            if details.status.is_terminal():
                printer.show(0, client.get_job_logs(job), last=True)
                return details
            lost_at = None
            with contextlib.suppress(TimeoutError):
                asyncio.run(_stream(client, job, printer))
        except BrokenPipeError:
            raise
        except (*CONNECTION_ERRORS, aiohttp.ClientError, UsageError) as error:
            if isinstance(error, UsageError) or is_not_found(error):
                raise RunStopped(
                    f"the cluster no longer knows job {job} or its token, as when its head is "
                    "replaced; submit the same command again to resume"
                ) from None
            if lost_at is None:
                lost_at = time.monotonic()
                log.warning("lost the connection to the cluster, trying again")
            if time.monotonic() - lost_at > PATIENCE_SECONDS:
                raise RunStopped(
                    f"the cluster does not answer, and job {job} may still run; submit the same "
                    "command again to follow or resume it"
                ) from None
            time.sleep(_RETRY_SECONDS)


async def _stream(client: JobsClient, job: str, printer: "_Printer") -> None:
    start, loop = 0, asyncio.get_running_loop()
    async with asyncio.timeout(_SILENCE_SECONDS) as deadline:
        async for text in client.tail_job_logs(job):
            printer.show(start, text)
            start += len(text)
            deadline.reschedule(loop.time() + _SILENCE_SECONDS)


class _Printer:
    """Ray merges a job's two streams. Messages go back to standard error, the rest to output."""

    def __init__(self) -> None:
        self._seen = 0
        self._unfinished = ""

    def show(self, start: int, text: str, last: bool = False) -> None:
        """`text` is the log from character `start` on. Every connection begins at 0."""
        news = self._unfinished + text[max(self._seen - start, 0) :]
        self._seen = max(self._seen, start + len(text))
        *lines, self._unfinished = news.split("\n")
        for line in [*lines, self._unfinished] if last and self._unfinished else lines:
            is_message = line.startswith("rollout: ") or JOB_LOG_LINE.match(line)
            print(line, file=sys.stderr if is_message else sys.stdout, flush=True)
