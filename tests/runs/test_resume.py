"""`rollout run RUN`: a run goes on from its folder alone."""

import json
import shutil
from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollout
from rollout.core.messages import Message
from rollout.core.problem import Problem, Solution
from rollout.errors import UsageError
from rollout.runs.prepare import prepare, read_run
from rollout.store.attempts import RunAttempt, write_attempt
from rollout.store.folder import Folder
from rollout.store.problems_copy import ProblemsCopy, read_copy
from rollout.strategies.policy import Allocation, Policy, to_yaml
from rollout_jobs.cli import main
from rollout_jobs.submit.bundle import bundle
from tests.store.test_formats import RUNS, resume
from tests.store.test_run import questions, write_problems
from tests.support.local import SIMULATED, rows, simulate
from tests.verifiers.test_resolve import checkpoint  # noqa: F401


def abandon(output, *arguments, keep=None):
    """Start a run, and leave it as a kill just after its first flush would."""
    job = prepare(read_run([*SIMULATED, *arguments, f"output={output}"]), keep)
    job.writer.flush(RunAttempt(job.todo.total, job.config.problems.partition), commit=False)


@pytest.mark.parametrize("on_s3", [False, True])
def test_a_run_needs_neither_its_input_nor_its_prompts(tmp_path, request, monkeypatch, on_s3):
    output = request.getfixturevalue("s3_url") if on_s3 else str(tmp_path / "run")
    (tmp_path / "inputs").mkdir()
    monkeypatch.chdir(tmp_path / "inputs")
    (tmp_path / "inputs/solve.txt").write_text("Now ${n}\t{{ problem }}\n\n")
    path = write_problems(tmp_path / "inputs/a.jsonl", questions(9, source="mine"))
    arguments = (path, "prompts.solve=solve.txt", "generator.temperature=0.9", "strategy.n=2")
    whole = simulate(tmp_path / "whole", *arguments)
    simulate(output, *arguments, "problems.limit=2")
    abandon(output, *arguments)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(tmp_path / "inputs")
    if not on_s3:
        output = shutil.move(output, tmp_path / "moved")
    assert rows(resume(output)) == rows(whole)
    assert resume(output).status().state == "complete"


def test_the_latest_operational_settings_hold_and_may_be_overridden(tmp_path):
    simulate(tmp_path, "problems.limit=2", "budget.tokens=100000")
    abandon(tmp_path, "problems.limit=5", "generator.min_replicas=2")
    config = read_run([str(tmp_path), "grader.max_replicas=9"])
    assert (config.problems.limit, config.budget.tokens) == (5, None)
    assert (config.generator.min_replicas, config.grader.max_replicas) == (2, 9)


def test_a_higher_limit_reads_the_input_wherever_it_now_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_problems(tmp_path / "a.jsonl", questions(9))
    abandon("run", "problems.path=a.jsonl", "problems.limit=2")
    monkeypatch.chdir(tmp_path / "run")
    assert resume(".").status().problems_done == 2
    assert resume(".", "problems.limit=4").status().problems_done == 4
    moved = (tmp_path / "a.jsonl").rename(tmp_path / "b.jsonl")
    with pytest.raises(UsageError, match=r"a\.jsonl is not there; name the input with problems"):
        resume(".", "problems.limit=6")
    assert resume(".", "problems.limit=null", f"problems.path={moved}").status().problems_done == 9


def test_problems_that_were_held_out_stay_out(tmp_path):
    abandon(tmp_path, "problems.limit=12", keep=lambda problem: int(problem.gold) % 2)
    golds = resume(tmp_path).table()["gold"].to_pylist()
    assert {int(gold) % 2 for gold in golds} == {1}


def test_the_same_problems_are_copied_once(tmp_path):
    abandon(tmp_path, "problems.limit=3")
    resume(tmp_path)
    simulate(tmp_path, "problems.limit=3")
    assert len(list(tmp_path.glob("resume/*.gz"))) == 1


def test_partitions_resume_one_by_one_or_together(tmp_path):
    simulate(tmp_path / "run", "problems.limit=2")
    abandon(tmp_path / "run", "problems.limit=20", "problems.partition=0/3")
    with pytest.raises(UsageError, match=r"3 partitions; name one, as in problems\.partition=0/3"):
        resume(tmp_path / "run")
    whole = rows(simulate(tmp_path / "whole", "problems.limit=20"))
    together = shutil.copytree(tmp_path / "run", tmp_path / "together")
    assert rows(resume(together, "problems.partition=null")) == whole
    for index in (1, 0, 2):
        run = resume(tmp_path / "run", f"problems.partition={index}/3")
    assert rows(run) == whole


def test_labelling_goes_on_when_the_run_that_it_labels_is_gone(tmp_path):
    source = simulate(tmp_path / "source", "problems.limit=3", "strategy.n=2")
    arguments = (f"problems.path={source.path}", "strategy.name=shepherd", "completer.top_k=9")
    abandon(tmp_path / "run", *arguments)
    whole = simulate(tmp_path / "whole", *arguments)
    shutil.rmtree(source.path)
    assert read_run([str(tmp_path / "run"), "generator.max_replicas=3"]).completer.max_replicas == 3
    assert rows(resume(tmp_path / "run")) == rows(whole)


@pytest.mark.parametrize("name", ["judge", "math-shepherd-mistral-7b-prm"])
def test_real_models_resolve_to_what_the_run_began_with(tmp_path, checkpoint, name):  # noqa: F811
    arguments = [f"generator.model={checkpoint()}", "generator.engine=transformers"]
    arguments += [f"verifier.model={checkpoint(name=name)}", "problems.limit=1"]
    (tmp_path / "judge.txt").write_text("Is\t{{ solution }} right for {{ problem }}?")
    if name == "judge":
        arguments.append(f"verifier.prompt={tmp_path}/judge.txt")
    abandon(tmp_path / "run", *arguments)
    began = rollout.open(tmp_path / "run").manifest.fingerprint
    again = read_run([*SIMULATED, *arguments, f"output={tmp_path}/run"])
    assert prepare(again).writer.manifest.fingerprint == began
    (tmp_path / "judge.txt").unlink()
    from_folder = read_run([str(tmp_path / "run")])
    assert prepare(from_folder).writer.manifest.fingerprint == began
    (tmp_path / name / "model.safetensors").write_bytes(b"retrained")
    with pytest.raises(UsageError, match=r"verifier\.revision"):
        prepare(from_folder)


def test_a_run_needs_no_policy_file(tmp_path):
    policy = Policy(
        {8: Allocation(2, (0.7,), ({"name": "best_of_n", "n": 2}, {"name": "best_of_n", "n": 4}))},
        {},
    )
    (tmp_path / "policy.yaml").write_text(to_yaml(policy))
    arguments = ("strategy.name=compute_optimal", f"strategy.policy={tmp_path}/policy.yaml")
    whole = simulate(tmp_path / "whole", *arguments, "problems.limit=4")
    abandon(tmp_path / "run", *arguments, "problems.limit=4")
    (tmp_path / "policy.yaml").unlink()
    assert rows(resume(tmp_path / "run")) == rows(whole)


def test_a_run_of_format_1_goes_on_to_the_limit_that_it_had_reached(tmp_path):
    path = shutil.copytree(RUNS / "format-1-beam", tmp_path / "run")
    write_attempt(Folder(str(path)), RunAttempt(problems=14, started=4e9))
    assert resume(path).status().problems_done == 14


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("generator.temperature=0.1", "generator.temperature: was 0.7, now 0.1"),
        ("prompts.solve=other.txt", "prompts.solve: was"),
        ("strategy.name=revision", "strategy.name: was"),
        ("output=elsewhere", "resumes in its own folder"),
        ("reuse=gone", "set reuse=null"),
        ("generator.temprature=1", "did you mean"),
        ("problems=3", "is a section"),
        ("chosen=seed", 'unknown key "chosen"'),
        ("recipe.yaml", "is not key=value"),
    ],
)
def test_a_bad_override_is_refused_by_name(tmp_path, monkeypatch, capsys, override, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.txt").write_text("{{ problem }}")
    abandon("run", "problems.limit=1", "generator.temperature=0.7")
    assert main(["run", "run", override]) == 2
    assert message in capsys.readouterr().err


def test_what_cannot_resume_from_its_folder_says_why(tmp_path, capsys):
    assert main(["run", str(tmp_path)]) == 2
    assert "there is no run here" in capsys.readouterr().err
    abandon(tmp_path, "problems.limit=50")
    [copy] = tmp_path.glob("resume/*.gz")
    copy.write_bytes(copy.read_bytes()[:-20])
    assert main(["run", str(tmp_path)]) == 2
    assert "name the input with problems.path" in capsys.readouterr().err
    stored = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(stored | {"source": "/data/samples.jsonl"}))
    assert main(["run", str(tmp_path)]) == 2
    assert "takes its samples from /data/samples.jsonl" in capsys.readouterr().err


def test_the_command_reports_a_finished_run_and_plans_an_unfinished_one(tmp_path, capsys):
    simulate(tmp_path / "n=8", "problems.limit=2")
    assert main(["run", str(tmp_path / "n=8")]) == 0
    assert "complete" in capsys.readouterr().out
    assert main(["plan", str(tmp_path / "n=8"), "problems.limit=7", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["problems"] == 7


def test_a_resume_is_submitted_with_the_runs_address_and_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    abandon("run", "strategy.name=revision", "problems.partition=1/2")
    packed = bundle(["run", "run", "strategy.length=8", "problems.partition=1/2"])
    overrides = ["strategy.length=8", "problems.partition=1/2"]
    assert (packed.command, packed.archive) == (["run", f"{tmp_path}/run", *overrides], None)
    assert packed.writes == f"{tmp_path}/run (partition 1/2)"


@settings(max_examples=15)
@given(
    st.lists(
        st.builds(
            Problem,
            gold=...,
            row=...,
            messages=st.none() | st.lists(st.builds(Message, st.text(), st.text())).map(tuple),
            solutions=st.lists(st.builds(Solution, **{f.name: ... for f in fields(Solution)})).map(
                tuple
            ),
        )
    )
)
def test_the_copy_gives_back_the_same_problems(tmp_path_factory, problems):
    folder, copy = Folder(str(tmp_path_factory.mktemp("run"))), ProblemsCopy()
    assert list(copy.recording(problems)) == problems
    assert list(read_copy(f"{folder.url}/{copy.store(folder)}")) == problems
