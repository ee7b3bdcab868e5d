"""Runs that are made from a run which is not complete, and inputs that have lost problems."""

import json
import shutil

import pytest

from rollout.config.settings import read_settings
from rollout.errors import UsageError
from rollout.runs.prepare import prepare, read_run
from rollout.runs.rescore import prepare_revisit
from rollout.store.attempts import RunAttempt, write_attempt
from rollout.store.run import Run
from rollout_jobs.cli import main
from tests.support.local import execute, prepared, simulate

N = "strategy.n=2"


def cut_short(folder, **how):
    """Three of five problems are finished."""
    run = simulate(folder, N, "problems.limit=3")
    write_attempt(run.folder, RunAttempt(problems=5, **how))
    return run


def derive(kind, source, output, *settings):
    if kind == "shepherd":
        labels = ("strategy.name=shepherd", "strategy.rollouts=1", "generator.engine=simulated")
        job = prepared(output, f"problems.path={source.path}", *labels, *settings)
    else:
        settings += ("verifier.engine=simulated",) if kind == "score" else ()
        job = prepare_revisit(source, kind, read_settings([f"output={output}", *settings]))
    assert execute(job) is None
    return Run(output)


def standing(run):
    status = run.status()
    return status.state, status.problems_done, status.problems_total


@pytest.mark.parametrize("how", [{}, {"ended": True, "stopped": "budget"}, {"ended": True}])
@pytest.mark.parametrize("kind", ["score", "grade", "shepherd"])
def test_it_is_complete_only_once_its_source_is(tmp_path, kind, how, caplog):
    source = cut_short(tmp_path / "old", **how)
    assert standing(derive(kind, source, tmp_path / "new")) == ("incomplete", 3, 5)
    assert "is not complete" in caplog.text
    simulate(source.path, N, "problems.limit=5")
    assert standing(derive(kind, source, tmp_path / "new")) == ("complete", 5, 5)


def test_a_source_with_failed_problems_is_not_complete(tmp_path):
    new = derive("grade", Run("tests/store/runs/format-1"), tmp_path)
    assert standing(new) == ("incomplete", 3, 4)
    assert "(failed problems)" in new.status().incomplete


def test_it_passes_down_a_chain_and_through_limits_and_partitions(tmp_path):
    scored = derive("score", cut_short(tmp_path / "old"), tmp_path / "scored")
    assert standing(derive("grade", scored, tmp_path / "a")) == ("incomplete", 3, 5)
    limited = derive("grade", scored, tmp_path / "b", "problems.limit=2")
    assert standing(limited) == ("incomplete", 2, 2)
    for index in range(2):
        parts = derive("grade", scored, tmp_path / "c", f"problems.partition={index}/2")
    assert standing(parts) == ("incomplete", 3, 5)


def test_a_resume_from_the_folder_takes_up_what_the_source_has_since_finished(tmp_path):
    source = cut_short(tmp_path / "old")
    new = derive("shepherd", source, tmp_path / "new")
    shutil.move(source.path, tmp_path / "away")
    execute(prepare(read_run([new.path])))
    assert standing(new) == ("incomplete", 3, 5)
    shutil.move(tmp_path / "away", source.path)
    simulate(source.path, N, "problems.limit=5")
    execute(prepare(read_run([new.path])))
    assert standing(new) == ("complete", 5, 5)


def test_the_commands_say_so(tmp_path, capsys):
    source, new = cut_short(tmp_path / "old"), str(tmp_path / "new")
    assert main(["grade", source.path, f"output={new}"]) == 1
    assert "incomplete: its problems come from" in capsys.readouterr().out
    export = ["export", new, "--format", "unpaired", "--to", str(tmp_path / "set")]
    for command in (["report", new], export):
        assert main(command) == 0
        assert "incomplete" in "".join(capsys.readouterr()), command
    assert '"incomplete"' in (tmp_path / "set/README.md").read_text()


@pytest.mark.parametrize("kind", ["score", "grade", "shepherd"])
def test_a_source_that_was_replaced_is_refused(tmp_path, kind):
    derive(kind, simulate(tmp_path / "old", N, "problems.limit=3"), tmp_path / "new")
    shutil.rmtree(tmp_path / "old")
    smaller = simulate(tmp_path / "old", N, "problems.limit=2")
    with pytest.raises(UsageError, match="holds 1 problems that"):
        derive(kind, smaller, tmp_path / "new")


@pytest.mark.parametrize("settings", [(), ("problems.limit=2",), ("problems.limit=9",)])
def test_removing_finished_problems_is_refused_though_no_work_remains(tmp_path, settings):
    file = tmp_path / "problems.jsonl"
    lines = [json.dumps({"question": f"What is {i} + 1?", "answer": i + 1}) for i in range(4)]
    file.write_text("\n".join(lines))
    simulate(tmp_path / "run", N, f"problems.path={file}")
    run = simulate(tmp_path / "run", N, f"problems.path={file}", *settings)
    assert standing(run) == ("complete", 4, 4)
    file.write_text("\n".join(lines[:3]))
    with pytest.raises(UsageError, match="holds 1 problems that"):
        simulate(tmp_path / "run", N, f"problems.path={file}", *settings)
