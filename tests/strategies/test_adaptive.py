"""Stopping on votes and on scores, and pruning."""

import pytest

from rollout.core.generation import Completion
from rollout.core.stopping import RULES, top_two
from rollout.errors import UsageError
from tests.support.local import SIMULATED, prepared, rows, simulate
from tests.support.scripted import boxed, cut_off, solve

ADAPTIVE = "strategy.name=adaptive"
SCORE = (ADAPTIVE, "strategy.rule=score")
PRUNE = (*SCORE, "strategy.wave=4", "strategy.prune_tokens=5")


def replies(*texts):
    return {str(index): text for index, text in enumerate(texts)}


def paused(text):
    return Completion(text, "pause", 10, 5)


def test_it_draws_no_sample_beyond_the_one_that_settles_the_vote():
    says = replies(boxed(5), boxed("1/2"), cut_off("long"), *map(boxed, ("0.5", "1/2", "0.5")))
    outcome = solve(ADAPTIVE, says=says)
    assert outcome.ids(lambda row: row.candidate) == list(says)
    assert outcome.selected == ["1"]


def test_a_wide_wave_is_charged_but_changes_no_decision():
    says = replies(*map(boxed, (7, 7, 7, 5, 5, 5, 5, 5)))
    outcome = solve(ADAPTIVE, "strategy.wave=8", says=says)
    assert outcome.selected == ["0"]
    assert outcome.ids(lambda row: row.candidate) == ["0", "1", "2"]
    assert outcome.ids(lambda row: "after_stop" in row.notes) == list("34567")
    assert sum(row.generated_tokens for row in outcome.rows.values()) == 8


def test_with_no_answers_it_ends_at_the_cap():
    outcome = solve(ADAPTIVE, "strategy.n=5", "strategy.wave=4", says=replies(*[cut_off("x")] * 5))
    assert (len(outcome.rows), outcome.selected) == (5, [])


@pytest.mark.parametrize("rule", RULES)
def test_a_run_is_best_of_n_cut_where_the_rule_first_holds(tmp_path, rule):
    common = ("problems.limit=30", "problems.max_operations=8", "strategy.n=20")
    full = simulate(tmp_path / "full", *common)
    early = simulate(tmp_path / "early", *common, ADAPTIVE, f"strategy.rule={rule}")
    expected = {}
    for problem, samples in full.records():
        groups = [sample.answer_group for sample in samples]
        used = next(n for n in range(1, 21) if RULES[rule](*top_two(groups[:n]), n, 20))
        expected[problem.id] = [(s.request_key, s.text) for s in samples[:used]]
    assert len({len(samples) for samples in expected.values()}) > 3
    assert expected == {
        problem.id: [(s.request_key, s.text) for s in samples]
        for problem, samples in early.records()
    }


def test_it_stops_on_the_first_answered_sample_that_scores_enough():
    scores = {boxed(5): 0.6, "no idea": 0.99, boxed(7): 0.9, boxed(8): 1.0}
    says = replies(boxed(5), cut_off("no idea"), boxed(5), boxed(7), boxed(8), boxed(8))
    outcome = solve(*SCORE, says=says, scores=scores)
    assert (list(outcome.rows), outcome.selected) == (list("0123"), ["3"])
    outcome = solve(*SCORE, "strategy.wave=3", says=says, scores=scores)
    assert (len(outcome.rows), outcome.selected) == (6, ["3"])


def test_when_none_scores_enough_the_weighted_vote_decides():
    says, scores = replies(*map(boxed, (5, 7, 7))), {boxed(5): 0.8, boxed(7): 0.5}
    assert solve(*SCORE, "strategy.n=3", says=says, scores=scores).selected == ["1"]


def test_the_worst_starts_are_pruned_and_charged():
    says = {f"{i}/0": paused(f"{step}\n\nand") for i, step in enumerate("abcd")}
    says |= {"1.0/0": f" {boxed(5)}", "3.0/0": f" {boxed(7)}"}
    scores = {"a": 0.1, "b": 0.7, "c": 0.2, "d": 0.6, f"and {boxed(5)}": 0, f"and {boxed(7)}": 1}
    outcome = solve(*PRUNE, says=says, scores=scores)
    assert outcome.requests["0/0"].sampling.max_new_tokens == 5
    assert outcome.ids(lambda row: row.pruned) == ["0", "2"]
    assert outcome.selected == ["3.0"]
    assert sum(row.generated_tokens for row in outcome.rows.values()) == 4 * 5 + 2


def test_thinking_is_pruned_only_if_the_verifier_may_read_it():
    says = {f"{i}/0": paused(f"<think>\n{step}\n\n") for i, step in enumerate("abcd")}
    says |= {f"{i}.0/0": f"</think>\n\n{boxed(7)}" for i in range(4)}
    script = {"says": says, "scores": {"a": 0.1, "b": 0.7, "c": 0.2, "d": 0.6, boxed(7): 1}}
    unread = solve(*PRUNE, **script)
    assert (unread.ids(lambda row: row.pruned), unread.selected) == ([], ["0.0"])
    read = solve(*PRUNE, "steps.reasoning=true", **script)
    assert (read.ids(lambda row: row.pruned), read.selected) == (["0", "2"], ["1.0"])


def test_pruning_saves_tokens_in_a_simulation(tmp_path):
    common = ("verifier.engine=simulated", "problems.limit=40", "strategy.n=8", *SCORE)
    common += ("problems.min_operations=6", "problems.max_operations=6", "strategy.wave=4")
    whole = simulate(tmp_path / "whole", *common)
    pruned = simulate(tmp_path / "pruned", *common, "strategy.prune_tokens=18")
    assert pruned.status().generated_tokens < whole.status().generated_tokens
    assert all(row["kind"] == "step" for row in rows(pruned) if row["pruned"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["strategy.rule=betta"], 'did you mean "beta"'),
        (["strategy.rule=score"], "needs a verifier"),
        (["strategy.threshold=0.95"], "set strategy.rule=score"),
        (["strategy.rule=score", "strategy.prune_tokens=9"], "raise strategy.wave"),
    ],
)
def test_bad_settings_are_refused(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        prepared(tmp_path, *SIMULATED, "problems.limit=1", ADAPTIVE, *settings)
