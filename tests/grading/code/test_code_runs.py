import asyncio
import json

import pytest

from rollout.config.grader import GraderConfig
from rollout.config.settings import read_settings
from rollout.errors import UsageError
from rollout.exports.verl_reward import compute_score
from rollout.grading.outputs_file import grade_file
from rollout.loading.load import load
from rollout.runs.specs import specs_of
from rollout_actors.replica import Replica
from rollout_jobs.submit.bundle import bundle
from tests.support.local import prepared, rows, run_locally

ROW = {"prompt": "Add.", "test_list": ["assert add(1, 2) == 3"]}
SETTINGS = ("grader.name=code", "grader.packages=[]", "generator.engine=simulated")


def saved(folder, lines):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return str(folder / "rows.jsonl")


def test_a_row_with_no_tests_is_reported_and_not_sampled(tmp_path, caplog):
    path = saved(tmp_path, [ROW | {"id": "tested"}, {"id": "bare", "prompt": "Subtract."}])
    run = run_locally(tmp_path / "run", f"problems.path={path}", *SETTINGS)
    assert 'problem "bare": the row has no tests' in caplog.text
    assert set(run.table()["problem_id"].to_pylist()) == {"tested"}
    assert "assert add(1, 2) == 3" in str(run.table()["prompt"][0])


def test_a_file_with_no_tests_is_refused_before_the_run(tmp_path):
    path = saved(tmp_path, [{"prompt": "Subtract."}])
    with pytest.raises(UsageError, match="no tests"):
        prepared(tmp_path / "run", f"problems.path={path}", *SETTINGS)


def test_a_file_of_outputs_is_graded(tmp_path):
    outputs = ("def add(a, b): return a + b", "def add(a, b): return a * b")
    lines = [*(ROW | {"output": text} for text in outputs), {"output": outputs[0]}]
    graded = []
    grade_file(saved(tmp_path, lines), GraderConfig("code", packages=()), graded.append)
    assert [row.verdict for row in graded] == ["correct", "wrong", "error"]
    assert "assert add(1, 2) == 3" in graded[1].values["feedback"]


def test_a_revision_is_shown_why_its_attempt_failed(tmp_path):
    revising = ("name=revision", "feedback=true", "chains=1", "length=2")
    settings = [f"problems.path={saved(tmp_path, [ROW])}", *(f"strategy.{s}" for s in revising)]
    first, second = rows(run_locally(tmp_path / "run", *settings, *SETTINGS))
    assert first["correct"] is False
    assert first["feedback"] in str(second["prompt"])


@pytest.mark.parametrize("fence", ["```python\n{}\n```", "{}"])
def test_verls_reward_is_the_graders_verdict(fence):
    grader = json.dumps({"name": "code", "packages": [], "sandboxes": 1})
    info = {"problem_id": "p", "problem": "Add.", "row": json.dumps(ROW), "grader": grader}
    replies = [fence.format(f"def add(a, b):\n    return a {sign} b") for sign in "+-"]
    assert [compute_score("rollout", reply, "", info) for reply in replies] == [1, 0]


def test_a_replica_on_a_node_with_no_sandbox_refuses_to_start(monkeypatch):
    monkeypatch.setenv("PATH", "")
    spec = specs_of(load(read_settings(SETTINGS)), "generate")["grader"]
    assert "apt-get install bubblewrap" in asyncio.run(Replica(spec).start()).message


def test_a_job_is_submitted_from_a_machine_with_no_sandbox(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    command = ["run", f"problems.path={saved(tmp_path, [ROW])}", "output=s3://a/b", *SETTINGS]
    assert "grader.name=code" in bundle(command).command


def test_a_row_whose_tests_could_never_load_is_not_sampled(tmp_path, caplog):
    fine = ROW | {"id": "fine", "test_imports": ["import os.path", "from solution import add"]}
    lacking = ROW | {"id": "lacking", "test_imports": ["from pandas.testing import *"]}
    job = prepared(tmp_path / "run", f"problems.path={saved(tmp_path, [fine, lacking])}", *SETTINGS)
    assert [task.problem.id for task in job.todo] == ["fine"]
    assert "its tests import pandas; add that to grader.packages" in caplog.text


def test_feedback_can_be_stored_whatever_the_program_raises(grade):
    graded = grade(ROW, "def add(a, b):\n    raise ValueError(chr(0xD800))")
    assert graded.feedback.encode().endswith(b"ValueError: ?")
