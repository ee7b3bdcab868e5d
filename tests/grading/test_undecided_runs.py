"""An undecided output is no label, wherever it goes, and it stays in the accuracy."""

import json

import pytest

from rollout.config.grader import GraderConfig
from rollout.store.schema import Record
from rollout_jobs.commands.grade import print_graded
from tests.support.exports import exported, replies
from tests.support.local import rows, simulate
from tests.support.reports import stored
from tests.support.scripted import PROBLEM, boxed, solve

RIGHT, WRONG = boxed(7), boxed(8)
CONFLICT = f"{RIGHT} The final answer is 8."


def test_a_users_none_keeps_its_problem_in_the_accuracy(tmp_path):
    grader = "grader.name=tests.grading.user_graders:abstain_on_odd"
    run = simulate(tmp_path / "run", grader, "strategy.name=best_of_n", "strategy.n=4")
    verdicts, status = [row["verdict"] for row in rows(run)], run.status()
    assert 0 < status.undecided_rate == verdicts.count("undecided") / len(verdicts) < 1
    assert status.problems_graded == status.problems_done
    assert status.accuracy["one_sample"] == pytest.approx(verdicts.count("correct") / len(verdicts))


@pytest.mark.parametrize(("format", "kept"), [("sft", [RIGHT]), ("unpaired", [RIGHT, WRONG])])
def test_no_export_holds_it(tmp_path, format, kept):
    outcome = solve(
        "strategy.name=star", "strategy.n=3", says={"0": RIGHT, "1": CONFLICT, "2": WRONG}
    )
    run = stored(tmp_path / "run", [Record(PROBLEM, list(outcome.rows.values()))])
    assert sorted(replies(exported(run, tmp_path / "out", format)[0])) == kept


def test_rise_does_not_revise_it_as_a_mistake():
    assert list(solve("strategy.name=rise", "strategy.n=1", says={"0": CONFLICT}).requests) == ["0"]


def test_grading_a_file_shows_its_share(tmp_path, capsys):
    path = tmp_path / "outputs.jsonl"
    path.write_text("".join(json.dumps({"gold": 7, "output": o}) + "\n" for o in (RIGHT, CONFLICT)))
    assert print_graded(str(path), GraderConfig()) == 0
    out, err = capsys.readouterr()
    assert [json.loads(line)["correct"] for line in out.splitlines()] == [True, None]
    assert err.endswith("accuracy 50.0%, undecided 50.0%\n")
