"""`rollout submit`: run a command as a Ray job."""

import logging
import shlex
import tempfile
from pathlib import Path

from rollout.base.hashing import digest
from rollout.errors import UsageError
from rollout_actors.cluster.jobs_api import (
    CONNECTION_ERRORS,
    JobDetails,
    JobsClient,
    JobStatus,
    connect,
)
from rollout_actors.cluster.ray_private import quiet_jobs_client
from rollout_jobs.submit.bundle import Bundle, bundle
from rollout_jobs.submit.job_log import follow

log = logging.getLogger("rollout")

_IDENTITY = "rollout_command"
_STOP_SECONDS = 60
"""How long `ray job stop` lets a run commit what is finished. Ray's own default is 3."""


def submit(command: list[str], address: str | None, detach: bool) -> int:
    """Returns the job's exit status, or 0 as soon as it is submitted if `detach`."""
    quiet_jobs_client()
    packed = bundle(command[1:] if command[:1] == ["--"] else command)
    client = connect(address)
    try:
        job = _start_or_attach(client, packed)
    except CONNECTION_ERRORS as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise UsageError(f"the cluster did not confirm the job; submit again: {cause}") from error
    if detach:
        print(job)
        return 0
    try:
        return _exit_status(follow(client, job))
    except KeyboardInterrupt:
        log.warning(
            "job %s goes on. To follow it, submit the same command again. To stop it: %s",
            *(job, _stop_command(client, job)),
        )
        return 1


def _start_or_attach(client: JobsClient, packed: Bundle) -> str:
    """Jobs on one output are numbered, and Ray refuses an id twice, so only one of them runs."""
    entrypoint = shlex.join(["rollout", *packed.command])
    identity = digest(entrypoint, packed.archive or b"")
    prefix = f"rollout-{digest(packed.writes or identity, size=6)}-"
    earlier = _jobs(client, prefix)
    job = next((job for job in earlier.values() if not job.status.is_terminal()), None)
    if job is None:
        name = f"{prefix}{max(earlier, default=0) + 1}"
        try:
            _start(client, name, entrypoint, packed.archive, identity)
            log.warning("submitted job %s", name)
            return name
        except CONNECTION_ERRORS:  # Another submit was first, or the reply was lost.
            job = _jobs(client, prefix).get(max(earlier, default=0) + 1)
            if job is None:
                raise
    name = str(job.submission_id)
    if (job.metadata or {}).get(_IDENTITY) != identity:
        raise UsageError(
            f"output: job {name} is still writing {packed.writes}, with other settings or files; "
            f"wait for it, or stop it first: {_stop_command(client, name)}"
        )
    log.warning("job %s is already running this command", name)
    return name


def _jobs(client: JobsClient, prefix: str) -> dict[int, JobDetails]:
    named = {job.submission_id or "": job for job in client.list_jobs()}
    numbers = {name.removeprefix(prefix): named[name] for name in named if name.startswith(prefix)}
    return {int(number): job for number, job in numbers.items() if number.isdecimal()}


def _start(
    client: JobsClient, name: str, entrypoint: str, archive: bytes | None, identity: str
) -> None:
    environment: dict[str, object] = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_SECONDS)}}
    with tempfile.TemporaryDirectory(prefix="rollout-") as folder:
        if archive:
            Path(folder, "job.zip").write_bytes(archive)
            environment["working_dir"] = str(Path(folder, "job.zip"))
        client.submit_job(
            entrypoint=entrypoint,
            submission_id=name,
            runtime_env=environment,
            metadata={_IDENTITY: identity},
        )


def _exit_status(job: JobDetails) -> int:
    if job.status == JobStatus.SUCCEEDED:
        return 0
    if job.driver_exit_code in (1, 2):
        return job.driver_exit_code
    if job.driver_exit_code == 127:
        raise UsageError("the cluster has no `rollout` command; run it on infra/Dockerfile's image")
    if job.status == JobStatus.STOPPED:
        cause = "was stopped"
    elif job.driver_exit_code:
        cause = f"ended with status {job.driver_exit_code}"
    else:
        cause = f"failed: {job.message}"
    log.warning("job %s %s; submit the same command again to resume", job.submission_id, cause)
    return 1


def _stop_command(client: JobsClient, job: str) -> str:
    # As a variable, since Ray lets RAY_ADDRESS win over --address.
    return f"RAY_API_SERVER_ADDRESS={shlex.quote(client.get_address())} ray job stop {job}"
