"""New runs from an old one's samples: graded again, scored again, or labelled."""

import pytest

from rollout.config.settings import read_settings
from rollout.errors import UsageError
from rollout.runs.prepare import load_run
from rollout.runs.rescore import prepare_revisit
from rollout.store.run import Run
from tests.support.local import execute, rows, simulate


def is_even(attempt):
    return attempt.answer is not None and int(attempt.answer) % 2 == 0


def fails_on_three_operations(attempt):
    return 1 / (attempt.row["operations"] - 3) < 0


def revisit(source, stage, output, *settings):
    job = prepare_revisit(source, stage, read_settings([*settings, f"output={output}"]))
    assert execute(job) is None
    return Run(output)


def test_regrading_changes_verdicts_and_generates_nothing(tmp_path):
    old = simulate(tmp_path / "old", "problems.limit=6", "verifier.engine=simulated")
    new = revisit(old, "grade", tmp_path / "new", f"grader.name={__name__}:is_even")
    assert [row["correct"] for row in rows(new)] == [
        int(row["answer"]) % 2 == 0 for row in rows(old)
    ]
    changed = ("correct", "verdict", "reused_tokens")
    assert rows(new, changed) == rows(old, changed)
    assert (new.status().spent_tokens, list(new.status().replica_requests)) == (0, ["grader"])
    assert new.manifest.source == old.path


def test_an_exception_in_a_users_grader_fails_that_problem_only(tmp_path):
    old = simulate(tmp_path / "old", "problems.limit=8", "strategy.n=1")
    new = revisit(
        old, "grade", tmp_path / "new", f"grader.name={__name__}:fails_on_three_operations"
    )
    assert {row["input"] for row in rows(new)} == {'{"operations": 2}'}
    assert len(rows(new)) + len(new.failures()) == 8
    assert all("ZeroDivisionError" in failure.message for failure in new.failures())


def test_labels_from_another_grader_are_not_carried_over(tmp_path):
    old = simulate(tmp_path / "old", "problems.limit=2", "strategy.name=shepherd")
    same = revisit(old, "score", tmp_path / "same", "verifier.engine=simulated")
    assert [row["step_labels"] for row in rows(same)] == [row["step_labels"] for row in rows(old)]
    other = revisit(old, "grade", tmp_path / "other", "grader.name=exact")
    assert {(row["step_labels"], row["step_successes"]) for row in rows(other)} == {(None, None)}


@pytest.mark.parametrize("strategy", ["best_of_n", "revision"])
def test_scoring_afterwards_equals_scoring_at_the_time(tmp_path, strategy):
    settings = ("problems.limit=6", f"strategy.name={strategy}")
    scored = revisit(
        simulate(tmp_path / "a", *settings), "score", tmp_path / "b", "verifier.engine=simulated"
    )
    direct = simulate(tmp_path / "c", *settings, "verifier.engine=simulated")
    apart = ("cached_tokens", "reused_tokens")
    assert rows(scored, apart) == rows(direct, apart)


def test_a_rescored_search_keeps_what_it_ranked_by_apart(tmp_path):
    old = simulate(
        tmp_path / "a", "problems.limit=3", "strategy.name=beam", "verifier.engine=simulated"
    )
    exact = ("verifier.engine=simulated", "verifier.simulation.noise=0")
    for before, after in zip(
        rows(old), rows(revisit(old, "score", tmp_path / "b", *exact)), strict=True
    ):
        if before["kind"] == "step":
            assert (after["score"], after["rank_score"]) == (None, before["score"])
        else:
            assert (after["score"] > 0.5) == after["correct"]


def test_a_run_is_the_input_of_a_labelling_run(tmp_path):
    old = simulate(tmp_path / "old", "problems.limit=4", "generator.simulation.thinking_tokens=9")
    new = simulate(tmp_path / "new", f"problems.path={old.path}", "strategy.name=shepherd")
    kept = ("problem_id", "prompt", "reasoning", "text", "correct")
    assert [[row[key] for key in kept] for row in rows(new)] == [
        [row[key] for key in kept] for row in rows(old)
    ]
    assert all(len(row["step_labels"]) == len(row["steps"]) for row in rows(new))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("strategy.n=3", "takes only"),
        ("verifier.engine=simulated", "takes only"),
        ("", "new folder"),
    ],
)
def test_what_regrading_cannot_change_is_refused(tmp_path, setting, message):
    old = simulate(tmp_path, "problems.limit=1")
    with pytest.raises(UsageError, match=message):
        revisit(old, "grade", tmp_path, *setting.split())


def test_a_new_run_keeps_the_old_ones_grader_and_steps(tmp_path):
    old = simulate(tmp_path / "old", "problems.limit=1", "grader.name=exact", "steps.max_count=2")
    assert (
        revisit(old, "grade", tmp_path / "a", "grader.max_replicas=8").config["grader"]["name"]
        == "exact"
    )
    labelling = load_run(read_settings([f"problems.path={old.path}", "strategy.name=shepherd"]))
    assert (labelling.grader.name, labelling.steps.max_count) == ("exact", 2)
