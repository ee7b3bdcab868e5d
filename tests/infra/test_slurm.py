"""The SLURM template, with stand-ins for every program of SLURM's and Ray's.

The real `ray symmetric-run` must never run in a test: it ends with `ray stop`, which kills every
Ray on the machine. So only its parser is used, and the script's PATH holds no real `ray`.
"""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from ray.scripts import symmetric_run

from tests.support.cluster import ROOT

TEMPLATE = ROOT / "infra/slurm/job.sbatch"
COMMAND = ["run", "my recipe.yaml", "--", """note=it's "$(true)" * \\boxed{}"""]
RECORD = 'printf "%s\\0" "$@" > "$SEEN/${0##*/}"; env -0 > "$SEEN/${0##*/}.env"'
STAND_INS = {
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "getent": 'printf "192.0.2.7 %s\\n" STREAM DGRAM RAW',
    "hostname": "echo node1",
    "ray": '[[ $RAY_STARTS == yes ]] || exit 0; while [[ $1 != -- ]]; do shift; done; "${@:2}"',
    "rollout": 'exit "$STATUS"',
}


class Job:
    def __init__(self, folder, nodes, status=0, ray_starts="yes"):
        self.seen, programs = folder / "seen", folder / "bin"
        self.seen.mkdir(parents=True)
        programs.mkdir()
        for name in ("awk", "env", "mktemp", "od", "rm", "sh", "tr"):
            (programs / name).symlink_to(shutil.which(name))
        for name, body in STAND_INS.items():
            (programs / name).write_text(f"#!/bin/bash\n{RECORD}\n{body}\n")
            (programs / name).chmod(0o755)
        slurm = {"SLURM_JOB_ID": 12345678, "SLURM_JOB_NUM_NODES": nodes, "SLURMD_NODENAME": "node1"}
        test = {"SEEN": self.seen, "STATUS": status, "RAY_STARTS": ray_starts, "TMPDIR": folder}
        given = slurm | test | {"PATH": programs, "RAY_ADDRESS": "left over in the shell"}
        env = {name: str(value) for name, value in given.items()}
        command = ["/bin/bash", TEMPLATE, *COMMAND]
        self.ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=30)

    def arguments(self, program):
        return (self.seen / program).read_text().split("\0")[:-1]

    def environment(self, program):
        return dict(line.split("=", 1) for line in self.arguments(f"{program}.env"))


def test_every_node_joins_one_ray_and_the_command_runs_on_it(tmp_path):
    job = Job(tmp_path, nodes=4)
    assert job.ended.returncode == 0, job.ended.stderr
    assert {"--nodes=4", "--ntasks-per-node=1"} <= set(job.arguments("srun"))
    name, *words = job.arguments("ray")
    assert name == "symmetric-run"
    own = words[: words.index("--")]
    options = symmetric_run.symmetric_run.make_context(name, own).params  # Runs nothing.
    assert options == {"address": "192.0.2.7:6379", "min_nodes": 4, "ray_args_and_entrypoint": ()}
    assert job.arguments("rollout") == COMMAND
    assert job.environment("rollout")["RAY_ADDRESS"] == options["address"]
    assert "RAY_ADDRESS" not in job.environment("ray")
    [wait] = [name for name in job.environment("ray") if "TIMEOUT" in name]
    assert f'"{wait}"' in Path(symmetric_run.__file__).read_text()


def test_each_job_has_a_token_of_its_own_that_no_command_line_shows(tmp_path):
    first, second = Job(tmp_path / "a", nodes=2), Job(tmp_path / "b", nodes=2)
    token = first.environment("ray")["RAY_AUTH_TOKEN"]
    assert re.fullmatch("[0-9a-f]{64}", token)
    assert token == first.environment("rollout")["RAY_AUTH_TOKEN"]
    assert token != second.environment("ray")["RAY_AUTH_TOKEN"]
    assert token not in "".join([*first.arguments("srun"), first.ended.stdout, first.ended.stderr])
    assert first.environment("ray")["RAY_AUTH_MODE"] == "token"


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("status", [0, 1, 2])
def test_the_job_ends_with_the_commands_status(tmp_path, nodes, status):
    assert Job(tmp_path, nodes, status).ended.returncode == status


def test_a_ray_that_does_not_start_fails_the_job_although_it_exits_with_0(tmp_path):
    ended = Job(tmp_path, nodes=2, ray_starts="no").ended
    assert ended.returncode == 1 and "did not start" in ended.stderr


def test_one_node_runs_no_ray_command(tmp_path):
    job = Job(tmp_path, nodes=1)
    assert job.arguments("rollout") == COMMAND and "RAY_ADDRESS" not in job.environment("rollout")
    assert not (job.seen / "ray").exists()


def test_nodes_are_exclusive_for_as_long_as_symmetric_run_stops_every_ray():
    assert '["ray", "stop"]' in Path(symmetric_run.__file__).read_text()
    # sbatch reads no directive after the first command.
    header = re.match(r"(?:#.*\n|\n)*", TEMPLATE.read_text())[0]
    assert "\n#SBATCH --exclusive\n" in header
    assert header.count("#SBATCH") == TEMPLATE.read_text().count("#SBATCH")
