"""The notice that a node is about to go. The metadata service here is a stand-in on loopback."""

import contextlib
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from rollout.store.attempts import read_attempts
from rollout.store.folder import Folder
from rollout.store.journal import has_journal
from rollout.store.run import Run
from rollout_actors.cluster import spot
from tests.support.autoscaler import autoscaling_head, workers
from tests.support.cluster import (
    ROOT,
    finish,
    kill_tree,
    start_rollout,
    user_environment,
    wait_until,
)
from tests.support.local import SIMULATED, rows, simulate

LONG = (
    *("problems.limit=1", "strategy.n=2", "generator.simulation.thinking_spread=0"),
    "generator.simulation.thinking_tokens=3000",
)
DRAIN = """
import sys, ray
from rollout_actors.cluster import ray_private
ray.init()
ray_private.drain_node(sys.argv[1], "a test", 120)
"""
UNTIL_A_NODE_IS_RECLAIMED = """
import os, time, ray
head = ray._raylet.GcsClient(address=os.environ["RAY_ADDRESS"])
while "EC2 is reclaiming" not in str(head.get_all_node_info()):
    time.sleep(0.2)
"""


@contextlib.contextmanager
def metadata_service(statuses):
    """It answers each look for a notice with the next of `statuses`. Gives its host."""

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            is_right = self.headers["X-aws-ec2-metadata-token-ttl-seconds"]
            self.answer(200 if is_right and self.path == "/latest/api/token" else 400, b"token")

        def do_GET(self):
            assert self.path == "/latest/meta-data/spot/instance-action"
            has_token = self.headers["X-aws-ec2-metadata-token"] == "token"
            self.answer(statuses.pop(0) if has_token else 401, b'{"action": "terminate"}')

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_only_a_notice_ends_the_wait(monkeypatch):
    monkeypatch.setattr(spot, "POLL_SECONDS", 0)
    statuses = [404, 500, 401, 404, 200, 404]
    with metadata_service(statuses) as host:
        spot.wait_for_notice(host)
    assert statuses == [404]


def test_aws_workers_start_the_listener():
    cluster = yaml.safe_load((ROOT / "infra/aws/cluster.yaml").read_text())
    words = shlex.split(cluster["worker_start_ray_commands"][-1])
    module, _, address = words[words.index("-m") + 1 :][:3]
    assert (module, address) == (spot.__name__, "$RAY_HEAD_IP:6379")


@pytest.mark.slow
def test_requests_leave_a_draining_node_with_their_tokens(tmp_path, s3_url):
    slow = ("generator.gpus=1", "generator.simulation.token_seconds=0.005", f"output={s3_url}")
    with autoscaling_head(2, env={"PYTHONPATH": str(ROOT)}) as head:
        env = head.env | {"RAY_ADDRESS": head.address}

        def python(*arguments):
            command = [sys.executable, *arguments]
            subprocess.run(command, env=user_environment(**env), check=True, timeout=60)

        job = start_rollout("run", *SIMULATED, *LONG, *slow, "generator.max_replicas=1", env=env)
        try:
            wait_until(lambda: has_journal(Folder(s3_url)) or job.poll() is not None)
            assert job.poll() is None, job.communicate()
            [doomed] = workers(head)
            python("-c", DRAIN, doomed)
            done = finish(job, 100)
        finally:
            if job.poll() is None:
                kill_tree(job.pid)
        assert done.returncode == 0, done.stderr
        assert doomed not in workers(head)
        with metadata_service([200]) as host:
            python("-m", spot.__name__, host, head.address)
        python("-c", UNTIL_A_NODE_IS_RECLAIMED)
    assert "replacing a generator replica: its node is draining" in done.stderr
    assert "lost a" not in done.stderr
    found = rows(Run(s3_url))
    assert found == rows(simulate(tmp_path / "undisturbed", *LONG))
    [attempt] = read_attempts(Folder(s3_url))
    assert attempt.tokens == sum(row["generated_tokens"] for row in found)
