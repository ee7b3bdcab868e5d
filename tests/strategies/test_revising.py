"""Revision, self-critique and Self-Refine."""

import pytest

from rollout.errors import ContextOverflow, UsageError
from rollout.loading.load import load
from tests.support.local import simulate
from tests.support.scripted import boxed, cut_off, solve


def shown(request):
    return [message.content for message in request.messages if message.role == "assistant"]


def test_an_attempt_sees_the_last_four_without_their_reasoning():
    places = ["0", *(f"0.{turn}" for turn in range(1, 6))]
    says = {place: f"<think>secret</think>{boxed(i)}" for i, place in enumerate(places)}
    outcome = solve("strategy.name=revision", "strategy.n=6", says=says)
    assert shown(outcome.requests["0.5"]) == [boxed(i) for i in (1, 2, 3, 4)]
    assert [row.parent for row in outcome.rows.values()] == [
        None,
        (0,),
        *((0, t) for t in range(1, 5)),
    ]


def test_selection_is_across_the_whole_chain():
    says = {"0": boxed(7), "0.1": boxed(7), "0.2": boxed(9)}
    assert solve("strategy.name=revision", "strategy.n=3", says=says).selected == ["0"]


def test_scores_select_within_each_chain_first():
    says = {"0": "a " + boxed(5), "0.1": "b " + boxed(5), "1": boxed(7), "1.1": "c " + boxed(5)}
    scores = dict(zip(says.values(), (0.4, 0.5, 0.8, 0.3), strict=True))
    settings = ("strategy.name=revision", "strategy.chains=2", "strategy.length=2")
    assert solve(*settings, says=says, scores=scores).selected == ["1"]
    assert solve(*settings, "strategy.select=vote", says=says, scores=scores).selected == ["0"]


def test_an_attempt_that_filled_the_context_does_not_end_the_chain():
    def fits(request):
        if any(len(text) > 100 for text in shown(request)):
            raise ContextOverflow("no room")
        return boxed(7)

    says = {"0": boxed(1), "0.1": cut_off("loop " * 100), "0.2": fits}
    outcome = solve("strategy.name=revision", "strategy.n=3", says=says)
    assert shown(outcome.requests["0.2"]) == [boxed(1)]
    assert outcome.ids(lambda row: "history_shortened" in row.notes) == ["0.2"]


@pytest.mark.parametrize(
    ("given", "shape"),
    [
        ({}, (8, 1, 8)),
        ({"n": 6, "chains": 2}, (6, 2, 3)),
        ({"n": 6, "length": 2}, (6, 3, 2)),
        ({"chains": 3, "length": 5}, (15, 3, 5)),
        ({"length": 3}, (3, 1, 3)),
    ],
)
def test_any_two_of_n_chains_and_length_fix_the_third(given, shape):
    cfg = load({"strategy": {"name": "revision", **given}}).strategy
    assert (cfg.n, cfg.chains, cfg.length) == shape


def test_a_budget_that_does_not_divide_is_refused():
    with pytest.raises(UsageError, match=r"strategy\.n: 7 is not chains x length"):
        load({"strategy": {"name": "revision", "n": 7, "chains": 2}})


def test_self_critique_stores_the_critique_and_selects_a_rewrite():
    says = {"0": boxed(9), "0.0": "Step 2 is off.", "0.0.0": boxed(7)}
    outcome = solve("strategy.name=self_critique", says=says)
    assert "Step 2 is off." in outcome.requests["0.0.0"].messages[-1].content
    critique = outcome.rows["0.0"]
    assert (critique.kind, critique.origin, critique.correct) == ("auxiliary", "critique", None)
    assert (outcome.rows["0"].correct, outcome.selected) == (False, ["0.0.0"])


@pytest.mark.parametrize(
    "flawed",
    ["Verdict: flawed", "Verdict: incorrect", "Verdict: not correct", "Verdict: correct\nOr not."],
)
def test_self_refine_stops_on_its_own_verdict_and_not_on_the_gold(flawed):
    says = {"0": boxed(7), "0.1": flawed, "0.1.0": boxed(9), "0.2": "Fine.\n**Verdict: Correct.**"}
    outcome = solve("strategy.name=self_refine", says=says)
    assert outcome.selected == ["0.1.0"]


def test_self_refine_sees_every_draft_and_reports_its_limit():
    says = {"0": boxed(1), "0.1": "no", "0.1.0": boxed(2), "0.2": "still no", "0.2.0": boxed(3)}
    outcome = solve("strategy.name=self_refine", "strategy.rounds=2", says=says)
    assert shown(outcome.requests["0.2.0"]) == [boxed(1), boxed(2)]
    assert outcome.ids(lambda row: "depth_limit" in row.notes) == outcome.selected == ["0.2.0"]


def test_history_gives_way_so_that_an_attempt_has_room(tmp_path):
    run = simulate(
        tmp_path, "strategy.name=revision", "generator.context_length=200", "problems.limit=9"
    )
    assert run.status().cut_off_rate == 0
    assert ["history_shortened"] in run.table()["notes"].to_pylist()
