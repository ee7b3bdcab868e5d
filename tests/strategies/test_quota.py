"""Stopping at a quota of right and wrong solutions."""

import itertools
import math

import pytest

from rollout.analysis.rows import measure
from rollout.analysis.scaling import Scaling
from rollout.core.pass_rate import pass_rate
from rollout.errors import UsageError
from tests.support.local import SIMULATED, prepared, simulate
from tests.support.scripted import boxed, cut_off, solve

QUOTA = "strategy.name=quota"


def replies(*answers):
    return {str(index): f"Try {index}: {boxed(answer)}" for index, answer in enumerate(answers)}


def test_it_draws_nothing_beyond_the_first_right_solution():
    outcome = solve(QUOTA, says=replies(5, 6, 7))
    assert outcome.ids(lambda row: row.candidate) == ["0", "1", "2"]
    assert outcome.ids(lambda row: "stopped_on" in row.notes) == ["2"]


def test_pairs_need_a_wrong_solution_that_is_whole():
    says = replies(7, 7, 5, 7, 5) | {"2": cut_off(boxed(5))}
    assert list(solve(QUOTA, "strategy.wrong=1", says=says).rows) == list("01234")


def test_a_copy_does_not_count_towards_the_quota():
    says = {"0": f"So {boxed(7)}", "1": f"So  {boxed(7)}", "2": f"Thus {boxed(7)}"}
    assert list(solve(QUOTA, "strategy.right=2", says=says).rows) == list("012")


def test_a_wide_wave_is_stored_but_changes_no_decision():
    outcome = solve(QUOTA, "strategy.wave=4", says=replies(5, 7, 7, 5))
    assert outcome.ids(lambda row: row.candidate) == ["0", "1"]
    assert outcome.ids(lambda row: "after_stop" in row.notes) == ["2", "3"]


@pytest.mark.parametrize(("right", "wrong"), [(1, 0), (2, 0), (1, 1), (2, 1), (0, 2)])
def test_the_pass_rate_is_exactly_unbiased(right, wrong):
    settings = (QUOTA, "strategy.n=4", f"strategy.right={right}", f"strategy.wrong={wrong}")
    rates = {
        answers: pass_rate(solve(*settings, says=replies(*answers)).rows.values())
        for answers in itertools.product((7, 5), repeat=4)
    }
    for chance in (0.1, 0.5, 0.8):
        expected = sum(
            rate * math.prod(chance if answer == 7 else 1 - chance for answer in answers)
            for answers, rate in rates.items()
        )
        assert expected == pytest.approx(chance)


def test_a_run_is_the_start_of_best_of_n_and_reports_the_same_first_samples(tmp_path):
    common = ("problems.limit=40", "problems.max_operations=12", "strategy.n=6")
    full = {p.id: samples for p, samples in simulate(tmp_path / "full", *common).records()}
    early = simulate(tmp_path / "early", *common, QUOTA)
    for problem, samples in early.records():
        whole = full[problem.id]
        used = next((i for i, sample in enumerate(whole, 1) if sample.correct), len(whole))
        assert [s.text for s in samples] == [s.text for s in whole[:used]]
    first_is_right = sum(bool(samples[0].correct) for samples in full.values()) / len(full)
    accuracy = early.status().accuracy
    assert accuracy["any_correct"] > accuracy["one_sample"] == pytest.approx(first_is_right)
    assert Scaling(measure(early), False).pass_rates().mean() == pytest.approx(first_is_right)


def test_a_run_that_labels_its_solutions_has_the_same_pass_rate(tmp_path):
    drawn = simulate(tmp_path / "drawn", QUOTA, "problems.limit=12", "problems.max_operations=12")
    labelling = ("strategy.name=shepherd", "strategy.search=binary", "strategy.rollouts=1")
    labelled = simulate(tmp_path / "labelled", *labelling, f"problems.path={drawn.path}")
    before, after = (run.status().accuracy for run in (drawn, labelled))
    assert after["one_sample"] == before["one_sample"] < before["any_correct"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["strategy.right=0"], "nothing would be drawn"),
        (["strategy.right=3", "strategy.wrong=2", "strategy.n=4"], "cannot fill a quota of 5"),
    ],
)
def test_a_quota_that_makes_no_sense_is_refused(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        prepared(tmp_path, *SIMULATED, QUOTA, *settings)
