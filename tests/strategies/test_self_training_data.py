"""What each of the three loops keeps, drops and weights, from scripted replies to exported rows."""

import math

import pytest

from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.errors import UsageError
from rollout.store.schema import Record
from tests.support.exports import exported, replies
from tests.support.local import SIMULATED, prepared, simulate
from tests.support.reports import stored
from tests.support.scripted import PROBLEM, boxed, cut_off, solve

RIGHT, WRONG = boxed(7), boxed(8)


def rows_of(outcome, tmp_path, format, *settings, **options):
    run = stored(tmp_path / "run", [Record(PROBLEM, list(outcome.rows.values()))], *settings)
    return exported(run, tmp_path / "out", format, **options)


def test_star_gives_no_hint_after_a_success(tmp_path):
    outcome = solve("strategy.name=star", says={"0": RIGHT})
    assert list(outcome.requests) == ["0"]
    assert replies(rows_of(outcome, tmp_path, "sft")[0]) == [RIGHT]


def test_star_keeps_a_hinted_success_without_its_hint(tmp_path):
    outcome = solve("strategy.name=star", says={"0": WRONG, "1": f"So {RIGHT}"})
    plain, hinted = (request.messages[0].content for request in outcome.requests.values())
    assert "7" not in plain
    assert hinted.startswith("What is it? (Hint: the answer is 7.")
    assert hinted.endswith(plain.removeprefix("What is it?"))
    assert outcome.ids(lambda sample: sample.candidate or sample.selected) == ["0"]
    [row], _ = rows_of(outcome, tmp_path, "sft")
    assert (row["prompt"], replies([row])) == (
        [{"role": "user", "content": plain}],
        [f"So {RIGHT}"],
    )
    rows, summary = rows_of(outcome, tmp_path / "labels", "unpaired")
    assert (replies(rows), summary.solutions_dropped) == ([WRONG], {"written with a hint": 1})


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (boxed(9), "2 solutions: wrong"),
        (f"As the hint says, {RIGHT}", "mentions its hint"),
        (f"We are told the answer is {RIGHT}", "mentions its hint"),
        (f"The answer is given as {RIGHT}", "mentions its hint"),
        (f"Since we know that the answer is {RIGHT}", "mentions its hint"),
        (cut_off(RIGHT), "cut off"),
    ],
)
def test_star_drops_any_other_hinted_try(tmp_path, reply, reason):
    outcome = solve("strategy.name=star", says={"0": WRONG, "1": reply})
    with pytest.raises(UsageError, match=reason):
        rows_of(outcome, tmp_path, "sft")


def test_the_hint_goes_into_the_last_turn_of_a_conversation():
    turns = (Message("user", "Why?"), Message("assistant", "So."), Message("user", "Why?"))
    problem = Problem("p", "Why?", "{{ problem }}", messages=turns)
    outcome = solve("strategy.name=star", says={"0": WRONG, "1": WRONG}, problem=problem)
    *earlier, last = outcome.requests["1"].messages
    assert tuple(earlier) == turns[:2] and "answer is {{ problem }}." in last.content
    assert outcome.rows["1"].prompt == turns


def test_rest_em_filters_and_then_caps(tmp_path):
    says = {str(i): f"Try {i}: {RIGHT if i >= 15 else WRONG}" for i in range(32)}
    rows, summary = rows_of(solve("strategy.n=32", says=says), tmp_path, "sft")
    assert replies(rows) == [says[str(i)] for i in range(15, 25)]
    assert summary.solutions_dropped == {"wrong": 15, "beyond 10 rows for a problem": 7}


def turns_of(rows):
    return [(row["turn"], row["completion"][0]["content"], row["weight"]) for row in rows]


def test_rise_takes_its_own_first_right_try_and_weights_by_reward(tmp_path):
    says = {
        "0": WRONG,
        "0.1.0": boxed(1),
        "0.1.1": boxed(2),
        "0.1.2": RIGHT,
        "0.1.3": f"Or {RIGHT}",
    }
    outcome = solve("strategy.name=rise", "strategy.turns=3", says=says)
    assert list(outcome.requests) == list(says)
    assert outcome.ids(lambda sample: sample.candidate) == ["0"]
    rows, summary = rows_of(outcome, tmp_path, "rise", "strategy.name=rise")
    assert turns_of(rows) == [(1, WRONG, 1), (2, RIGHT, math.exp(2.5))]
    assert [row["reward"] for row in rows] == [0, 1]
    assert rows[1]["prompt"][1] == {"role": "assistant", "content": WRONG}
    assert summary.solutions_dropped == {"not the best of its turn": 3}


def test_rise_goes_on_from_a_wrong_turn_and_never_trains_on_a_cut_one(tmp_path):
    says = {"0": cut_off("Well"), "0.1.0": cut_off("Um"), "0.1.1": WRONG}
    says |= {"0.2.0": boxed(1), "0.2.1": boxed(2)}
    settings = ("strategy.name=rise", "strategy.turns=3", "strategy.best_of=2", "strategy.window=1")
    rows, _ = rows_of(solve(*settings, says=says), tmp_path, "rise", "strategy.name=rise")
    assert turns_of(rows) == [(2, WRONG, 1), (3, boxed(1), 1)]
    assert [turn["content"] for turn in rows[1]["prompt"][1::2]] == [WRONG]


def test_a_teacher_writes_the_improved_turn(tmp_path):
    errors = ("generator.simulation.step_error=0.9", "teacher.simulation.step_error=0")
    run = simulate(tmp_path, "strategy.name=rise", "problems.limit=10", *errors)
    later = [s for _, samples in run.records() for s in samples if not s.candidate]
    assert {(s.id, s.origin, s.correct) for s in later} == {("0.1.0", "teacher", True)}
    assert run.status().accuracy["any_correct"] == 1 - len(later) / 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["teacher.temperature=1"], "teacher: strategy best_of_n has no use"),
        (["strategy.name=star", "grader.name=game24"], "no answer to hint with"),
        (["strategy.name=rise", "generator.temperature=0"], "decodes greedily"),
    ],
)
def test_settings_that_would_waste_work_are_refused(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        prepared(tmp_path, *SIMULATED, *settings)
