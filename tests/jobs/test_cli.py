"""Commands that need no Ray, and bad input, which must be refused before Ray starts."""

import json
import subprocess
import sys

import pytest

from rollout.store.run import Run
from rollout_jobs.cli import main
from tests.support.cluster import ROOT, rollout
from tests.support.local import SIMULATED, simulate


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("generator.temprature=1", 'did you mean "generator.temperature"?'),
        ("strategy.n=eight", "expected a whole number"),
        ("problems.path=nowhere.jsonl", "nowhere.jsonl"),
        ("problems.path=broken.jsonl", "broken.jsonl"),
        ("generator.engine=transformers generator.model=./nowhere", "no such folder"),
        ("generator.engine=transformers", "generator.model"),
        ("generator.engine=vlm", 'did you mean "vllm"?'),
        ("output=broken.jsonl/run", "cannot write"),
        ("output=/proc/run", "cannot write"),
        ("output=", "output: not set"),
        ("output=s3://me:hunter2@bucket/run", "holds a password"),
        ("generator.temperature=0", "greedy"),
        ("generator.top_k=1", "greedy"),
        ("strategy.name=shepherd completer.temperature=0", "completer.temperature=0 is greedy"),
        ("strategy.name=shepherd problems.path=no_gold.jsonl", "needs gold answers"),
        ("strategy.name=beam", "needs a verifier"),
        ("strategy.select=best", "needs a verifier"),
        ("strategy.name=beam strategy.n=6", "multiple of strategy.width"),
        ("completer.temperature=1", "has no use for one"),
        ("prompts.solve=broken.jsonl", "must contain {{ problem }}"),
        ("prompts.slove=x", 'did you mean "solve"?'),
        ("generator.engine_args.hf_token=hunter2", "secret"),
        ("reuse=nowhere", "there is no run here"),
        (
            "strategy.name=shepherd generator.engine=openai generator.model=m "
            "generator.base_url=http://127.0.0.1:9/v1",
            "continues unfinished text",
        ),
    ],
)
def test_bad_input_gives_one_message_and_writes_nothing(
    settings, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "rollout_actors.cluster.connection.connect", lambda: pytest.fail("Ray was started")
    )
    (tmp_path / "broken.jsonl").write_text('{"question": "a", "answer": 1}\n{"question": \n')
    (tmp_path / "no_gold.jsonl").write_text('{"question": "a"}\n')
    assert main(["run", *SIMULATED, "output=out/run", *settings.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, message in err.splitlines()[-1], "hunter2" in err) == ("", True, False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.jsonl", "no_gold.jsonl"]


def test_status(tmp_path, capsys):
    simulate(tmp_path, "problems.limit=10", "generator.max_tokens=20", "verifier.engine=simulated")
    assert main(["status", str(tmp_path), "--json"]) == 0
    status = json.loads(capsys.readouterr().out)
    assert (status["problems_done"], status["problems_failed"]) == (10, 0)
    assert status["generated_tokens"] > 0 < status["verifier_tokens"]
    assert 0 < status["cut_off_rate"] == status["unanswered_rate"] < 1
    assert main(["status", str(tmp_path)]) == 0
    table = " ".join(capsys.readouterr().out.split())
    assert f"Cut off {status['cut_off_rate']:.1%}" in table
    assert "simulated" in table
    assert main(["status", str(tmp_path / "nothing")]) == 2


def test_plan_gives_bounds_and_projects_from_a_pilot(tmp_path, capsys):
    settings = [
        *SIMULATED,
        "generator.max_tokens=50",
        "generator.gpus=0.5",
        "generator.max_replicas=4",
    ]
    pilot = simulate(tmp_path / "pilot", *settings, "problems.limit=10").status()
    settings += ["problems.limit=1000", f"output={tmp_path / 'full'}"]
    assert main(["plan", "--json", *settings, "--pilot", str(tmp_path / "pilot")]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert (plan["max_requests"], plan["max_generated_tokens"]) == (8000, 400_000)
    assert (plan["min_gpus"], plan["max_gpus"]) == (0.5, 2)
    assert plan["projection"]["generated_tokens"] == 100 * pilot.generated_tokens
    assert not (tmp_path / "full").exists()
    assert main(["plan", *settings, "--pilot", str(tmp_path / "pilot"), "strategy.n=4"]) == 2
    assert "strategy.n: was 8, now 4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("modules", "heavy"),
    [
        ("rollout, rollout_jobs.cli", "ray pyarrow numpy"),
        (
            "rollout_jobs.terminal, rollout.runs.plan, rollout.runs.sweep, rollout_actors.session",
            "ray torch transformers vllm sympy",
        ),
        (
            "rollout.exports.export, rollout.training.train, rollout.runs.self_training",
            "ray torch transformers vllm sympy",
        ),
        ("rollout_actors.supervising", "torch transformers vllm sympy"),
        ("rollout_actors.cluster.remote", "torch transformers vllm sympy"),
    ],
)
def test_heavy_packages_load_only_where_they_are_used(modules, heavy):
    code = f"import sys, {modules}; print(*(m for m in {heavy.split()} if m in sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "\n"


def test_import_and_grading_a_run_need_no_ray(tmp_path):
    """Importing Ray fails here, in the command and in every process that it starts."""
    (tmp_path / "ray.py").write_text("raise ImportError('Ray was imported')")
    row = {"problem": "Two and two?", "answer": "4", "completions": ["#### 8/2", "#### 5"]}
    (tmp_path / "in.jsonl").write_text(json.dumps(row))
    for command in ("import in.jsonl output=a", "grade a output=b grader.name=exact"):
        done = rollout(*command.split(), cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
        assert done.returncode == 0, done.stderr
    verdicts = [Run(tmp_path / name).table()["correct"].to_pylist() for name in "ab"]
    assert verdicts == [[True, False], [False, False]]
