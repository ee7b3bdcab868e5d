"""KubeRay gives a RayJob a new cluster whenever its Ray job has FAILED, but not if it STOPPED."""

import os
import shlex
import shutil
import subprocess

import pytest

from tests.support.autoscaler import ask
from tests.support.cluster import BIN, user_environment, wait_until

FINAL = "$ROLLOUT_FINAL_STATUS"


def stand_ins(folder, **scripts):
    for name, body in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)


@pytest.mark.parametrize(
    ("status", "stops"), [(0, False), (1, False), (2, False), (137, False), (FINAL, True)]
)
def test_a_job_stops_itself_only_if_no_retry_can_succeed(infra, tmp_path, status, stops):
    job, says = infra("kuberay/job.yaml")["spec"], 'echo "${0##*/} $*"'
    stand_ins(tmp_path, rollout=f"{says}; exit {status}", ray=f"{says}; exit 9")
    (tmp_path / "sh").symlink_to(shutil.which("sh"))
    words = shlex.split(job["entrypoint"])
    ended = subprocess.run(words, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    command, *rest = ended.stdout.splitlines()
    assert command.startswith("rollout run ") and job["entrypoint"].endswith(command)
    assert rest == ([f"ray job stop {job['jobId']}"] if stops else [])
    assert ended.returncode == (78 if stops else status)


@pytest.mark.slow
@pytest.mark.parametrize(("status", "state"), [(0, "SUCCEEDED"), (FINAL, "STOPPED"), (2, "FAILED")])
def test_the_state_that_kuberay_reads_from_a_real_ray(infra, jobs_head, tmp_path, status, state):
    job, name = infra("kuberay/job.yaml")["spec"], tmp_path.name
    stand_ins(tmp_path, rollout=f"echo the cause; exit {status}")
    path = os.pathsep.join([str(tmp_path), str(BIN), os.environ["PATH"]])
    entrypoint = job["entrypoint"].replace(f"stop {job['jobId']}", f"stop {name}")
    # As the submitter pod does it: the entrypoint is pasted into a script for bash.
    script = (
        f"ray job submit --no-wait --submission-id {name} -- env PATH={shlex.quote(path)} "
        f"{entrypoint} ; ray job logs --follow {name}"
    )
    env = user_environment(**jobs_head.env)
    pod = subprocess.run(["bash", "-ce", script], env=env, capture_output=True, text=True)
    assert pod.returncode == 0 and "\nthe cause\n" in pod.stdout, pod.stderr
    wait_until(lambda: ask(jobs_head, f"/api/jobs/{name}")["status"] == state, 10)
