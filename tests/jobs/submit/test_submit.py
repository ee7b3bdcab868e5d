"""`rollout submit` as a user runs it, against a real head with token auth."""

import contextlib
import json
import signal
import socket
import subprocess
import threading

import pytest

from rollout.errors import UsageError
from rollout.store.run import Run
from rollout_jobs.submit.submit import submit
from tests.support.autoscaler import ask
from tests.support.cluster import (
    BIN,
    finish,
    kill_tree,
    rollout,
    start_rollout,
    user_environment,
    wait_until,
)
from tests.support.local import SIMULATED, simulate
from tests.support.s3 import free_port

AWKWARD = """Let ${n}$ be `odd`; it's "$(true)" \\boxed{*} & é"""
STRATEGY = """
import asyncio, dataclasses, os, rollout

@dataclasses.dataclass(frozen=True)
class Config(rollout.StrategyConfig):
    gate: str = ""
    note: str = ""
    count: str = ""

async def gated(ctx, cfg: Config):
    from .helper import number_in
    while not os.path.exists(cfg.gate):
        await asyncio.sleep(0.1)
    return await ctx.sample(number_in(cfg.count))
"""
PROJECT = {
    "recipes/my run.yaml": "prompts: {solve: solve.txt}\ngenerator: {engine: simulated}",
    "recipes/solve.txt": "Shipped: {{ problem }}",
    "data/a b.jsonl": '{"problem": "One?", "gold": "1"}\n{"problem": "Two?", "gold": "2"}',
    "mine/strategy.py": STRATEGY,
    "mine/helper.py": "def number_in(path):\n    return int(open(path).read())",
    "count.txt": "3",
    "judge.py": "def grade(attempt):\n    return attempt.gold == '1'",
}


class Tunnel:
    """Forwards a loopback port to the dashboard, as ssh does, and can drop its connections."""

    def __init__(self, address):
        self._target = ("127.0.0.1", int(address.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def drop(self):
        for end in list(self._sockets):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._listener)
        self.drop()
        for end in self._sockets:
            end.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = [self._listener.accept()[0], socket.create_connection(self._target)]
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    @staticmethod
    def _copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def read_until(stream, text):
    said = ""
    while text not in said:
        line = stream.readline()
        assert line, said
        said += line
    return said


def jobs(head):
    return {job["submission_id"]: job for job in ask(head, "/api/jobs/") if job["submission_id"]}


def ray_job(head, *arguments, **options):
    command, env = [BIN / "ray", "job", *arguments], user_environment(**head.env)
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, **options)


def test_a_job_is_shipped_attached_to_and_followed(jobs_head, tmp_path, request):
    project, gate = tmp_path / "project", tmp_path / "gate"
    for name, text in PROJECT.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    command = ["run", "recipes/my run.yaml", "problems.path=data/*.jsonl", "output=out"]
    command += ["strategy.name=mine.strategy:gated", "grader.name=judge:grade"]
    command += [f"strategy.gate={gate}", f"strategy.note={AWKWARD}", "strategy.count=count.txt"]
    tunnel = Tunnel(jobs_head.env["RAY_ADDRESS"])
    request.addfinalizer(tunnel.close)
    env = jobs_head.env | {"HF_TOKEN": "a-secret-of-this-shell"}

    def start(*arguments, env=env):
        process = start_rollout("submit", *arguments, env=env, cwd=project)
        request.addfinalizer(lambda: process.poll() is None and kill_tree(process.pid))
        return process

    before = jobs(jobs_head)
    leaving = start(*command)
    nowhere = env | {"RAY_ADDRESS": f"http://127.0.0.1:{free_port()}"}
    following = start("--address", tunnel.address, *command, env=nowhere)
    said = read_until(following.stderr, "Running entrypoint")
    [name] = jobs(jobs_head).keys() - before
    tunnel.drop()
    said += read_until(following.stderr, "lost the connection")

    read_until(leaving.stderr, "Running entrypoint")
    leaving.send_signal(signal.SIGINT)
    left = finish(leaving)
    assert left.returncode == 1
    assert f"ray job stop {name}" in left.stderr

    same, changed = start("--detach", *command), start(*command, "generator.max_replicas=2")
    same, changed = finish(same), finish(changed)
    assert (same.returncode, same.stdout) == (0, f"{name}\n")
    assert changed.returncode == 2
    assert f"job {name} is still writing {project}/out" in changed.stderr

    gate.touch()
    followed = finish(following)
    assert followed.returncode == 0, followed.stderr
    assert (said + followed.stderr).count("Running entrypoint") == 1
    assert followed.stdout.count("2 of 2 done") == 1
    run = Run(project / "out")
    assert run.config["strategy"]["note"] == AWKWARD
    assert run.config["prompts"]["solve"] == "Shipped: {{ problem }}"
    assert sorted(run.table()["correct"].to_pylist()) == [False] * 3 + [True] * 3

    assert jobs(jobs_head).keys() - before == {name}
    shown = json.dumps(jobs(jobs_head)) + said + followed.stderr + left.stderr
    assert env["RAY_AUTH_TOKEN"] not in shown and env["HF_TOKEN"] not in shown


def test_any_command_gives_its_own_output_and_exit_status(jobs_head, tmp_path):
    plan = start_rollout("submit", "plan", *SIMULATED, "--json", env=jobs_head.env)
    status = start_rollout("submit", "status", tmp_path / "absent", env=jobs_head.env)
    plan, status = finish(plan), finish(status)
    assert (plan.returncode, json.loads(plan.stdout)["problems"]) == (0, 100)
    assert (status.returncode, status.stdout) == (2, "")
    assert "there is no run here" in status.stderr


@pytest.mark.slow
def test_an_export_and_a_training_run_as_jobs(jobs_head, tmp_path):
    from tests.support.toy import byte_model

    run, data = simulate(tmp_path / "run", "problems.limit=4"), tmp_path / "data"
    export = ("export", run.path, "--format", "unpaired", "--to", data)
    train = ("train", f"data={data}", f"model={byte_model(tmp_path / 'base')}")
    train += (f"output={tmp_path / 'model'}", "training.steps=2", "training.gpus=0")
    for command in (export, train):
        done = rollout("submit", *command, env=jobs_head.env)
        assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "model/training.json").read_text())["steps"] == 2


@pytest.mark.parametrize(
    ("setting", "env", "message"),
    [
        ("sede=1", {}, 'did you mean "seed"'),
        ("seed=1", {"RAY_ADDRESS": ""}, "no cluster: set --address"),
        ("seed=1", {"RAY_ADDRESS": "auto"}, "the dashboard's URL"),
        ("seed=1", {"RAY_AUTH_TOKEN": "", "RAY_AUTH_TOKEN_PATH": "absent"}, "a readable file"),
    ],
)
def test_a_mistake_submits_nothing(jobs_head, monkeypatch, setting, env, message):
    for name, value in (jobs_head.env | {"RAY_API_SERVER_ADDRESS": ""} | env).items():
        monkeypatch.setenv(name, value)
    before = jobs(jobs_head).keys()
    with pytest.raises(UsageError, match=message):
        submit(["run", *SIMULATED, setting], None, detach=True)
    assert jobs(jobs_head).keys() == before


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("RAY_ADDRESS", "http://127.0.0.1:{port}", "no Ray dashboard answers"),
        ("RAY_AUTH_TOKEN", "", "no token"),
        ("RAY_AUTH_TOKEN", "hunter2", "refused the token"),
        ("RAY_AUTH_TOKEN", "hunter2\nhunter2", "one line of ASCII"),
    ],
)
def test_no_access_is_one_line_that_shows_no_token(jobs_head, tmp_path, variable, value, message):
    before = jobs(jobs_head).keys()
    env = jobs_head.env | {"HOME": str(tmp_path), variable: value.format(port=free_port())}
    refused = rollout("submit", "plan", *SIMULATED, env=env)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert message in refused.stderr and refused.stderr.count("\n") == 1, refused.stderr
    assert "hunter2" not in refused.stderr
    assert jobs(jobs_head).keys() == before


@pytest.mark.slow
def test_plain_ray_job_submit_works_but_not_into_its_working_directory(jobs_head, tmp_path):
    (tmp_path / "r.yaml").write_text("problems: {limit: 3}")
    command = ("submit", "--working-dir=.", "--", "rollout", "run", "r.yaml", *SIMULATED)
    refused = ray_job(jobs_head, *command, "output=out", cwd=tmp_path)
    assert refused.returncode != 0
    assert "is in the job's working directory, which Ray deletes" in refused.stdout
    assert ray_job(jobs_head, *command, f"output={tmp_path}/out", cwd=tmp_path).returncode == 0
    assert Run(tmp_path / "out").status().problems_done == 3


@pytest.mark.slow
def test_a_stopped_job_keeps_its_work_and_the_next_one_finishes_it(jobs_head, tmp_path):
    command = ("submit", "run", *SIMULATED, "strategy.n=1", f"output={tmp_path}")
    pace = ("generator.max_requests=1", "generator.simulation.token_seconds=0.03")
    before = jobs(jobs_head)
    following = start_rollout(*command, *pace, env=jobs_head.env)
    wait_until(lambda: list(tmp_path.glob("samples/*.parquet")))
    [name] = jobs(jobs_head).keys() - before
    assert ray_job(jobs_head, "stop", name).returncode == 0
    stopped = finish(following)
    assert stopped.returncode == 1
    assert f"job {name} was stopped" in stopped.stderr
    status = Run(tmp_path).status()
    assert status.stopped == "interrupted" and 0 < status.problems_done < 100

    assert rollout(*command, env=jobs_head.env).returncode == 0
    assert len(jobs(jobs_head).keys() - before) == 2
    ids = Run(tmp_path).table()["problem_id"].to_pylist()
    assert len(ids) == len(set(ids)) == 100
