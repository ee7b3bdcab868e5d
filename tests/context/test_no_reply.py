"""A model that really ends its turn at once, or refuses, is stored and gives no label."""

import pytest

import rollout
from rollout.core.pass_rate import pass_rate
from rollout.core.problem import Problem, Solution
from tests.support.local import simulate
from tests.support.scripted import boxed, cut_off, solve

REFUSAL = "I'm sorry, but I can't help with that."


@pytest.mark.parametrize("reply", ["", "\n\n", REFUSAL, "<think>Hm.</think>", cut_off("")])
def test_an_empty_or_refusing_sample_is_neither_right_nor_wrong(reply):
    rows = solve("strategy.n=3", says={"0": reply, "1": boxed(7), "2": boxed(8)}).rows
    verdicts = [(row.verdict, row.correct) for row in rows.values()]
    assert verdicts == [("no_reply", None), ("correct", True), ("wrong", False)]


@pytest.mark.parametrize("reply", ["Let me see.", cut_off("<think>Hm, so")])
def test_an_attempt_with_no_answer_is_still_unanswered(reply):
    assert solve("strategy.n=1", says={"0": reply}).rows["0"].verdict == "unanswered"


def first_label(step, rollouts):
    problem = Problem("p", "What is it?", "7", solutions=(Solution(f"{step}\n\nSo {boxed(7)}."),))
    says = {f"0.1.{index}": reply for index, reply in enumerate(rollouts)}
    outcome = solve("strategy.name=shepherd", "strategy.rollouts=2", says=says, problem=problem)
    return outcome.rows["0"].step_labels[0], outcome.rows["0"].step_values[0]


@pytest.mark.parametrize("step", ["Add them up.", "So Ada has 6 stamps."])
@pytest.mark.parametrize("reply", ["", " \n", REFUSAL])
def test_empty_rollouts_never_label_a_step_bad(step, reply):
    assert first_label(step, [reply, reply]) == (None, None)
    assert first_label(step, [reply, boxed(8)]) == (None, None)
    assert first_label(step, [reply, boxed(7)]) == (True, None)


def test_a_prefix_that_is_a_right_solution_needs_nothing_added():
    assert first_label(f"It is {boxed(7)}.", ["", ""]) == (True, 1)
    assert first_label(f"It is {boxed(8)}.", ["", ""]) == (None, None)


def test_a_solution_that_was_cut_off_before_its_answer_is_no_negative():
    says = {"0": cut_off("<think>Hm, so"), "1": cut_off("Let me"), "2": "I see.", "3": boxed(7)}
    rows = solve("strategy.n=4", says=says).rows.values()
    assert [row.correct for row in rows] == [None, None, False, True]
    assert pass_rate(rows) == 0.25


def test_an_export_of_nothing_but_cut_off_solutions_names_that_cause(tmp_path):
    short = ("generator.max_tokens=20", "generator.simulation.thinking_tokens=400")
    run = simulate(tmp_path / "run", "problems.limit=2", *short)
    assert set(run.table()["correct"].to_pylist()) == {None}
    assert run.status().accuracy["one_sample"] == 0
    with pytest.raises(rollout.UsageError, match="cut off"):
        rollout.export(run, format="unpaired", to=tmp_path / "data")
