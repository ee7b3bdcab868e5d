import subprocess
import sys
from collections import Counter

import pytest

from rollout.config.settings import read_settings
from rollout.loading.load import load
from rollout.runs.specs import specs_of
from rollout_actors.cluster.grader_nodes import GraderNodes
from tests.support.autoscaler import autoscaling_head, listed, workers
from tests.support.cluster import ROOT, kill_tree, user_environment, wait_until

GATED = """
import sys, rollout
generator = {"engine": "simulated", "gpus": 1, "min_replicas": 0, "idle_seconds": 8}
grader = {"name": "tests.grading.class_graders:Gated", "cpu_seconds": 60, "on_workers": True}
with rollout.Session(generator=generator, grader=grader | {"max_replicas": 2}) as session:
    run = session.solve([{"problem": f"{n} + 1?", "gate": sys.argv[1]} for n in range(2)])
print(run.table()["correct"].to_pylist())
"""


def with_models(*places):
    nodes = GraderNodes("head")
    for number, node in enumerate(places):
        nodes.add_model(f"model {number}", node)
    return nodes


def test_graders_spread_in_proportion_to_the_models():
    nodes = with_models("small", "large", "large")
    places = [nodes.place_grader(number, True) for number in range(8)]
    assert places[0] == "head"
    assert Counter(places) == {"head": 2, "small": 2, "large": 4}


def test_they_go_to_no_node_that_is_unfit_or_has_no_model():
    nodes = with_models("unfit", "left", "fine")
    nodes.avoid("unfit")
    nodes.remove("model 1")
    assert {nodes.place_grader(number, True) for number in range(8)} == {"head", "fine"}
    assert nodes.place_grader("the user's", False) == "head"


def test_they_leave_a_worker_with_its_last_model():
    nodes = with_models("worker", "worker", "head")
    assert [nodes.place_grader(name, True) for name in "ab"] == ["head", "worker"]
    assert [nodes.remove(f"model {number}") for number in range(3)] == [[], ["b"], []]


def test_the_pool_may_grow_with_the_fleet():
    def most(*settings):
        return specs_of(load(read_settings(settings)), "generate")["grader"].replicas.most_replicas

    fleet = ("generator.gpus=1", "generator.max_replicas=16")
    assert (most(), most(*fleet), most(*fleet, "grader.max_replicas=3")) == (4, 34, 3)


@pytest.mark.slow
def test_a_backlog_puts_a_grader_on_a_gpu_node_and_neither_buys_nor_keeps_one(tmp_path):
    gate = tmp_path / "gate"
    with autoscaling_head(2, env={"PYTHONPATH": str(ROOT)}) as head:
        env = user_environment(**head.env | {"RAY_ADDRESS": head.address})
        command = [sys.executable, "-c", GATED, gate]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as job:

            def grader_nodes():
                actors = [one for one in listed(head, "actors") if one["class_name"] == "Replica"]
                return {one["node_id"] for one in actors if "GPU" not in one["required_resources"]}

            try:
                [worker] = wait_until(lambda: workers(head))
                wait_until(lambda: worker in grader_nodes())
                wait_until(lambda: workers(head) == [])
                assert job.poll() is None
                gate.touch()
                printed, _ = job.communicate(timeout=120)
            finally:
                kill_tree(job.pid)
        assert len(listed(head, "nodes")) == 2
    assert printed.strip() == str([True] * 16)
