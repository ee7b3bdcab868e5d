"""The stopping rules."""

import itertools
import math

import pytest

from benchmarks.adaptive import loss_and_saving, read_votes
from rollout.core.stopping import RULES, fewest_to_settle, top_two


def states(cap):
    """Every leader, runner-up and number drawn that can arise."""
    for runner_up, leader, drawn in itertools.combinations_with_replacement(range(cap + 1), 3):
        if leader + runner_up <= drawn:
            yield leader, runner_up, drawn


def test_beta_stops_where_the_paper_does():
    stops = [b + fewest_to_settle(RULES["beta"], b, b, 2 * b, 40) for b in range(9)]
    assert stops == [4, 6, 8, 9, 11, 12, 14, 15, 17]
    for a, b, drawn in states(39):
        chance = sum(math.comb(a + b + 1, j) for j in range(a + 1)) / 2 ** (a + b + 1)
        assert RULES["beta"](a, b, drawn, 40) == (chance >= 0.95)


def test_the_default_margin_grows_with_the_cap_and_shrinks_near_it():
    settled = RULES["default"]
    caps = (1, 2, 3, 4, 8, 40, 64, 65, 256, 1024, 65_536)
    unanimous = [fewest_to_settle(settled, 0, 0, 0, cap) for cap in caps]
    assert unanimous == [1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 8]
    assert not settled(16, 14, 30, 40)
    assert settled(20, 18, 38, 40)
    assert settled(3, 1, 30, 40)  # The other 26 were scattered or unanswered.


@pytest.mark.parametrize("cap", [1, 2, 3, 7, 40, 70])
@pytest.mark.parametrize("name", RULES)
def test_every_rule_stops_at_the_cap_and_never_before_it_on_a_tie(name, cap):
    for leader, runner_up, drawn in states(cap):
        if drawn == cap or leader == runner_up:
            assert RULES[name](leader, runner_up, drawn, cap) == (drawn == cap)


@pytest.mark.parametrize("cap", [3, 7, 40])
@pytest.mark.parametrize("name", RULES)
def test_nothing_settles_a_vote_sooner_than_votes_for_the_leader(name, cap):
    """So a wave of `fewest_to_settle` samples wastes none."""
    for leader, runner_up, drawn in states(cap - 1):
        if fewest := fewest_to_settle(RULES[name], leader, runner_up, drawn, cap):
            for votes in ((leader, runner_up), (leader, runner_up + 1), (leader + 1, runner_up)):
                after = fewest_to_settle(RULES[name], max(votes), min(votes), drawn + 1, cap)
                assert after >= fewest - 1


def test_no_answer_does_not_vote():
    assert top_two([None, None, None, 0, 5, 0, 7]) == (2, 1)
    assert top_two([None, 3]) == (1, 0)
    assert top_two([]) == (0, 0)


@pytest.mark.parametrize(("problems", "shuffles"), [("math500", 100), ("aime2024", 2000)])
def test_the_default_saves_tokens_on_recorded_samples(data, problems, shuffles):
    paths = sorted((data / "votes").glob(f"{problems}_*"))
    files = [read_votes(path, 40, shuffles) for path in paths]
    loss, saving = loss_and_saving(RULES["default"], files, 40)
    assert loss <= 0.25
    assert saving >= 1.5
