import os

import pytest

from rollout.config.grader import GraderConfig
from rollout.core.grading import Graded
from rollout.errors import RequestError, UsageError
from rollout.grading.graders import GRADERS, check_grader, default_prompt
from rollout.grading.outputs_file import grade_file
from rollout.prompts import FIELDS, prompt_columns, read_templates
from tests.support.grading import grade, groups
from tests.support.local import SIMULATED, rows, run_locally
from tests.support.reports import write_rows
from tests.support.scripted import solve

USER = "tests.grading.class_graders"


def test_a_class_finds_groups_and_grades(make_grader):
    grader = make_grader(f"{USER}:LastWord")
    assert grade(grader, "cat", "A cat") == Graded("cat", "grader", "correct", True, 1.0)
    wrong = Graded("dog", "grader", "wrong", False, 0.25, "It is not dog.")
    assert grade(grader, "cat", "A dog") == wrong
    assert groups(grader, "a horse", "a cat", "", "a dog") == [0, 1, None, 1]


def test_a_plain_method_runs_in_a_child_under_the_limits(make_grader):
    grader = make_grader(f"{USER}:InAChild", cpu_seconds=0.1)
    assert int(grade(grader, None, "fine").feedback) != os.getpid()
    assert grade(grader, None, "spin").verdict == "timeout"


def test_false_is_wrong_without_an_answer_unless_the_text_was_cut_off(make_grader):
    grader = make_grader(f"{USER}:as_told")
    assert grade(grader, None, "bool([]) and print()") == Graded(None, None, "wrong", False)
    assert grade(grader, None, "bool([]) and print()", finished=False).verdict == "unanswered"
    assert grade(grader, None, "Grade(reward=True)")[2:5] == ("undecided", None, 1.0)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("'correct'", "type str"),
        ("Grade(1)", "the verdict 1"),
        ("Grade(True, float('nan'))", "the reward nan"),
        ("Grade(True, feedback=[])", "the feedback"),
        ("1 / 0", "ZeroDivisionError"),
        ("__import__('sys').exit()", "SystemExit"),
    ],
)
def test_a_fault_of_an_async_grader_is_no_label(make_grader, code, cause):
    with pytest.raises(RequestError, match=f"as_told.*{cause}"):
        grade(make_grader(f"{USER}:as_told"), None, code)


def test_an_async_grader_that_hangs_times_out(make_grader, monkeypatch):
    monkeypatch.setattr("rollout.grading.tasks.custom.WALL_PER_CPU_SECOND", 0.01)
    assert grade(make_grader(f"{USER}:as_told"), None, "hang").verdict == "timeout"


def test_another_class_is_refused():
    with pytest.raises(UsageError, match=r"derive it from rollout\.Grader"):
        check_grader(GraderConfig(f"{USER}:NoGrader"))


def test_only_maths_is_asked_for_a_box():
    assert [name for name in GRADERS if "box" in default_prompt(GraderConfig(name))] == ["math"]


@pytest.mark.parametrize(
    ("name", "gold", "last"),
    [("choice", "B", "B"), ("exact", "New York", "New York"), ("game24", None, "(10 - 4) * 5 - 6")],
)
def test_a_grader_reads_what_its_prompt_asks_for(make_grader, name, gold, last):
    assert '"Answer:"' in default_prompt(GraderConfig(name))
    assert grade(make_grader(name), gold, f"So.\n\nAnswer: {last}", problem="4 5 6 10").correct


def test_a_run_has_the_prompt_and_the_checks_of_its_class(tmp_path, caplog):
    path = write_rows(tmp_path / "in.jsonl", [{"problem": "A?", "gold": "a"}, {"problem": "B?"}])
    settings = (f"problems.path={path}", f"grader.name={USER}:LastWord", "strategy.name=revision")
    run = run_locally(tmp_path / "run", *SIMULATED, *settings, "strategy.n=2")
    first, second = rows(run)
    assert first["prompt"][0]["content"] == "A?\nEnd with one word."
    assert "box" not in second["prompt"][-1]["content"]
    assert (first["verdict"], first["reward"]) == ("wrong", 0.25)
    assert "it has no gold" in caplog.text


def test_a_users_grades_are_journalled(tmp_path):
    path = write_rows(tmp_path / "in.jsonl", [{"problem": "1 + 2?", "folder": str(tmp_path)}])
    settings = (*SIMULATED, f"problems.path={path}", f"grader.name={USER}:counted", "strategy.n=6")
    (tmp_path / "calls").touch()
    (tmp_path / "broken").touch()
    assert len(run_locally(tmp_path / "run", *settings).failures()) == 1
    (tmp_path / "broken").unlink()
    stored = rows(run_locally(tmp_path / "run", *settings))
    calls = (tmp_path / "calls").read_text().splitlines()
    assert len(calls) > 2
    assert sorted(calls) == sorted({repr(row["text"]) for row in stored})
    assert all((row["reward"], row["feedback"]) == (len(row["text"]), "Longer.") for row in stored)


def test_a_file_gets_reward_and_feedback_and_keeps_the_users_own(tmp_path):
    def graded(row, name):
        done = []
        grade_file(str(write_rows(tmp_path / "in.jsonl", [row])), GraderConfig(name), done.append)
        return done[0].values

    own = {"gold": "cat", "output": "A dog", "reward": 5}
    first = graded(own, f"{USER}:LastWord")
    assert (first["reward"], first["rollout_reward"]) == (5, 0.25)
    assert first["feedback"] == "It is not dog."
    assert graded(first, "exact") == graded(own, "exact")


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize(
    ("strategy", "second"),
    [(("name=revision", "n=2"), "0.1"), (("name=rise", "best_of=1"), "0.1.0")],
)
def test_a_revision_sees_the_feedback_only_if_asked(strategy, second, shown):
    settings = [f"strategy.{key}" for key in (*strategy, f"feedback={shown}")]
    outcome = solve(
        f"grader.name={USER}:LastWord", *settings, says={"0": "It is 6", second: "So 7"}
    )
    revised = outcome.rows[second]
    assert ("It is not 6." in revised.prompt[-1].content) == shown
    assert ("saw_feedback" in revised.notes) == shown
    assert revised.correct


def test_feedback_counts_as_using_the_gold_and_needs_a_grader_that_gives_it(tmp_path):
    settings = (*SIMULATED, "problems.limit=1", "strategy.name=revision", "strategy.feedback=true")
    with pytest.raises(UsageError, match="math gives none"):
        run_locally(tmp_path, *settings)
    assert run_locally(tmp_path, *settings, f"grader.name={USER}:LastWord").manifest.uses_gold


@pytest.mark.parametrize("name", GRADERS)
def test_no_template_asks_for_a_box_unless_the_grader_does(name):
    solve = default_prompt(GraderConfig(name))
    templates = read_templates(FIELDS, {}, solve)
    assert any("box" in text for text in templates.values()) == (name == "math")
    assert name == "math" or solve in templates["finish"]
    assert prompt_columns(templates) == {}
