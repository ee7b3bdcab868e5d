"""`rollout train` and `rollout self-train` as a user runs them, and as they are killed."""

import json
import pickle
import re

import pytest
import torch
from safetensors.torch import load_file

from rollout.base.checks import BadValue
from rollout.errors import UsageError
from rollout.store.attempts import read_attempts
from rollout.store.folder import Folder
from rollout.training.job import TrainingJob
from rollout.training.output import TrainingOutput
from rollout_actors.cluster.connection import Cluster
from rollout_actors.cluster.training import with_gpus
from tests.support import toy
from tests.support.cluster import descendants, finish, kill_tree, rollout, start_rollout, wait_until
from tests.support.loopback import LOOPBACK, addresses_used
from tests.support.reports import write_rows

GRADER = "def grade(attempt):\n    return True\n"


def test_a_workers_error_reaches_the_driver_whole():
    error = pickle.loads(pickle.dumps(BadValue("model", "is odd")))
    assert (type(error), str(error)) == (BadValue, "model: is odd")


def test_each_worker_asks_for_a_gpu_where_the_cluster_has_any():
    job = TrainingJob(toy.train_config("training.workers=2"), None, None, {}, {})
    gpus = [with_gpus(job, Cluster(nodes)).config.training.gpus for nodes in ([0], [0, 1, 1])]
    assert gpus == [0, 1]
    with pytest.raises(UsageError, match="2 workers need a GPU each, and the cluster can give 1"):
        with_gpus(job, Cluster([1]))


@pytest.mark.slow
def test_two_workers_lose_one_and_end_with_the_weights_of_a_single_worker(tmp_path, seaweed_url):
    rows = [{"prompt": f"{n}?", "completion": "ab" * n, "weight": n} for n in range(1, 30)]
    model, data = toy.byte_model(tmp_path / "base"), write_rows(tmp_path / "rows.jsonl", rows)
    settings = ["training.steps=40", "training.batch_size=6", "training.learning_rate=0.001"]
    held_out = write_rows(tmp_path / "held.jsonl", [{"prompt": "?!", "completion": "abab"}])
    settings += ["training.bfloat16=false", f"validation={held_out}"]
    where = (f"model={model}", f"data={data}", f"output={seaweed_url}")
    two = ("training.workers=2", "training.micro_batch_tokens=90", "training.checkpoint_seconds=0")
    driver = start_rollout("train", *where, *settings, *two)
    wait_until(
        lambda: TrainingOutput(seaweed_url).checkpoint() or driver.poll() is not None, timeout=300
    )
    workers = descendants(driver.pid, "ray::RayTrainWorker")
    assert len(workers) == 2
    workers[1].kill()
    done = finish(driver)
    assert done.returncode == 0, done.stderr
    assert "training starts again" in done.stderr and "resuming from step" in done.stderr
    assert done.stdout.startswith("Trained") and f"generator.model={seaweed_url}" in done.stdout

    alone, together = (
        toy.train_here(tmp_path / "one", model, data, *settings),
        TrainingOutput(seaweed_url),
    )
    assert together.result().losses == pytest.approx(alone.losses, abs=1e-3)
    assert together.result().validation_loss == pytest.approx(alone.validation_loss, abs=1e-3)
    together.folder.download("model.safetensors", tmp_path / "two")
    weights = load_file(tmp_path / "two"), load_file(tmp_path / "one/model.safetensors")
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_two_workers_train_a_verifier_as_one_does_and_stay_on_loopback(tmp_path):
    rows = [{"prompt": f"{n}?", "completion": "ab"[n % 2], "label": n % 2 == 0} for n in range(40)]
    model, data = toy.byte_model(tmp_path / "base"), write_rows(tmp_path / "rows.jsonl", rows)
    settings = ("training.steps=4", "training.batch_size=4", "training.bfloat16=false")
    where = (f"model={model}", f"data={data}", f"output={tmp_path / 'two'}")
    assert addresses_used(tmp_path, "train", *where, *settings, "training.workers=2") <= LOOPBACK
    alone = toy.train_here(tmp_path / "one", model, data, *settings)
    assert TrainingOutput(str(tmp_path / "two")).result().losses == pytest.approx(
        alone.losses, abs=1e-3
    )


@pytest.mark.slow
def test_a_killed_self_training_repeats_no_finished_stage(tmp_path):
    """It is killed in its training, by when the replicas must have given up their place."""
    (tmp_path / "lenient.py").write_text(GRADER)
    out, rows = tmp_path / "out", toy.problems()[:12]
    settings = [f"problems.path={write_rows(tmp_path / 'rows.jsonl', rows)}", "holdout=0.3"]
    model = toy.byte_model(tmp_path / "base")
    settings += [f"generator.model={model}", "generator.max_tokens=300", "generator.temperature=1"]
    settings += ["grader.name=lenient:grade", "strategy.n=4", "rounds=1", f"output={out}"]
    settings += ["training.steps=30", "training.batch_size=2", "training.checkpoint_seconds=0"]

    def finished_files():
        stages = ("stages/*", "round-0/**/*", "round-1/generation/**/*", "round-1/data/*")
        return {path: path.stat().st_mtime_ns for glob in stages for path in out.glob(glob)}

    first = start_rollout("self-train", *settings, cwd=tmp_path)
    checkpoint = TrainingOutput(str(out / "round-1/model")).checkpoint
    wait_until(lambda: checkpoint() or first.poll() is not None, timeout=300)
    assert first.poll() is None, finish(first).stderr
    assert descendants(first.pid, "ray::_fit") and not descendants(first.pid, "ray::Replica")
    kill_tree(first.pid)
    finish(first)
    before, step = finished_files(), checkpoint().step

    second = rollout("self-train", *settings, "--json", cwd=tmp_path)
    assert second.returncode == 0, second.stderr
    assert re.findall("^round .*", second.stderr, re.MULTILINE) == [
        "round 0: evaluate, done before",
        "round 1: generate, done before",
        "round 1: filter, done before",
        "round 1: train",
        "round 1: evaluate",
    ]
    assert f"resuming from step {step}\n" in second.stderr
    assert before.items() < finished_files().items()
    assert len(read_attempts(Folder(str(out / "round-1/generation")))) == 1
    assert [round["round"] for round in json.loads(second.stdout)["rounds"]] == [0, 1]
