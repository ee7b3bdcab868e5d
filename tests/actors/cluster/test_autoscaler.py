"""Rollout under Ray's real autoscaler. The GPUs are logical, and the model is simulated."""

import contextlib
import json
import os
import subprocess
import sys
import time
from itertools import islice

import psutil
import pytest

from rollout.problems.arithmetic import generate
from rollout.store.run import Run
from rollout_actors.cluster.autoscaler import MOST_NODES, nodes_of, possible_nodes
from tests.support.autoscaler import autoscaling_head, kill_node, listed, workers
from tests.support.cluster import (
    descendants,
    finish,
    kill_tree,
    ray_head,
    start_rollout,
    user_environment,
    wait_until,
)
from tests.support.local import SIMULATED, rows, simulate
from tests.support.s3 import s3_environment

SURVEY = """
from rollout_actors.cluster.connection import connect
with connect() as cluster:
    print(cluster.nodes)
"""


def survey(head, **env):
    said = subprocess.run(
        [sys.executable, "-c", SURVEY],
        env=user_environment(**head.env | env),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert said.returncode == 0, said.stderr
    return json.loads(said.stdout), said.stderr


def config(most, **kinds):
    return {
        "max_workers": most,
        "head_node_type": "head",
        "available_node_types": {"head": {"resources": {"CPU": 4}}, **kinds},
    }


def test_the_cluster_wide_limit_keeps_the_largest_workers():
    small = {"resources": {"GPU": 1}, "max_workers": 5}
    large = {"resources": {"GPU": 8}, "max_workers": 2}
    assert nodes_of(config(3, small=small, large=large)) == [0, 8, 8, 1]


def test_a_kind_with_no_limit_has_the_cluster_wide_one():
    assert nodes_of(config(2, gpu={"resources": {"GPU": 4}})) == [0, 4, 4]
    unlimited = {"resources": {"GPU": 1}, "max_workers": 2**31 - 1}
    assert nodes_of(config(2**31 - 1, gpu=unlimited)) == [0] + [1] * MOST_NODES


def test_no_autoscaler_in_sight_is_not_a_fixed_cluster(monkeypatch):
    monkeypatch.delenv("RAY_CLUSTER_NAME", raising=False)
    assert possible_nodes("session_that_has_no_monitor") is None


@pytest.mark.slow
def test_a_cluster_scaled_from_outside_is_taken_to_have_gpus():
    with ray_head("--include-dashboard=false", "--no-monitor", "--num-gpus=0") as head:
        nodes, warning = survey(head)
    assert len(nodes) > 1 and min(nodes) >= 1
    assert "cannot read how this cluster scales" in warning


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_a_cluster_scaled_to_zero_is_known_by_what_it_may_become(version, tmp_path):
    with autoscaling_head(3, version) as head:
        assert survey(head, RAY_ADDRESS=head.address)[0] == [0, 1, 1, 1]
        command = ("submit", "run", *SIMULATED, f"output={tmp_path / 'run'}")
        refused = finish(start_rollout(*command, env=head.env))
        assert workers(head) == []
    assert refused.returncode == 2
    assert "is local to one node of a multi-node cluster" in refused.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_job_grows_the_cluster_loses_a_node_and_gives_all_back(seaweed_url, tmp_path):
    """The last problem is far longer than the others, so the run has a tail for one replica."""
    problems = tmp_path / "problems.jsonl"
    lines = (json.dumps({"problem": p.text, "gold": p.gold}) for p in _problems())
    problems.write_text("\n".join(lines))
    results = (*SIMULATED, f"problems.path={problems}", "strategy.n=2")
    pool = ("gpus=1", "max_requests=8", "max_replicas=3", "idle_seconds=2")
    pool = [f"generator.{key}" for key in (*pool, "simulation.token_seconds=0.03")]
    expected = rows(simulate(tmp_path / "undisturbed", *results))

    with (
        autoscaling_head(3, env=s3_environment(os.environ["AWS_ENDPOINT_URL"])) as head,
        contextlib.ExitStack() as stack,
    ):
        assert workers(head) == []
        job = start_rollout("submit", "run", *results, *pool, f"output={seaweed_url}", env=head.env)
        stack.callback(kill_tree, job.pid)

        def generators():
            alive = [actor for actor in listed(head, "actors") if actor["state"] == "ALIVE"]
            return [actor["node_id"] for actor in alive if actor["required_resources"].get("GPU")]

        def while_it_runs(condition):
            while not condition():
                assert job.poll() is None, "".join(job.communicate())
                time.sleep(0.5)

        while_it_runs(lambda: len(generators()) == 3)
        assert sorted(generators()) == sorted(workers(head))
        processes = descendants(head.pid)
        assert _listening_addresses(processes) == {"127.0.0.1"}
        time.sleep(2)  # Until the newest replica has work.
        lost = workers(head)[0]
        kill_node(head, lost)
        while_it_runs(lambda: lost not in generators())
        while_it_runs(lambda: len(generators()) == 3)
        while_it_runs(lambda: len(generators()) == 1)
        while_it_runs(lambda: len(workers(head)) == 1)
        assert Run(seaweed_url).status().state != "complete"
        ended = finish(job)
        wait_until(lambda: workers(head) == [], 30)
        actors, nodes = listed(head, "actors"), listed(head, "nodes")
        processes += descendants(head.pid)

    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.count("lost a generator replica") == 1
    # Only the path that blames no request says this.
    assert "lost a generator replica: its node does not answer" in ended.stderr
    assert rows(Run(seaweed_url)) == expected
    [home] = [node["node_id"] for node in nodes if node["is_head_node"]]
    others = [actor for actor in actors if not actor["required_resources"].get("GPU")]
    assert {"Scheduler", "Replica"} <= {actor["class_name"] for actor in others}
    assert {actor["node_id"] for actor in others} == {home}
    wait_until(lambda: not any(map(_lives, processes)), 10)


def _problems():
    return [*islice(generate(0, 2, 3), 600), next(generate(0, 140, 140))]


def _listening_addresses(processes):
    addresses = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            sockets = process.net_connections()
            addresses |= {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
    return {address.removeprefix("::ffff:") for address in addresses}


def _lives(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
