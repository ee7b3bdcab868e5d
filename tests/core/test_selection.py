import random

import pytest

from rollout.base.hashing import HashIndex
from rollout.core.sample import Sample
from rollout.core.selection import best_score, keep_best, pass_at_k, vote, weighted_vote


def samples(*groups_and_scores):
    made = [
        Sample((index,), answer_group=group, score=score)
        for index, (group, score) in enumerate(groups_and_scores)
    ]
    random.Random(0).shuffle(made)
    return made


def test_no_answer_never_wins():
    pool = samples((None, 0.99), (None, 0.99), (0, 0.1))
    assert [choose(pool).id for choose in (vote, weighted_vote, best_score)] == ["2"] * 3
    assert [choose(samples((None, 1.0))) for choose in (vote, weighted_vote, best_score)] == [
        None
    ] * 3


def test_weights_are_summed_and_the_best_member_is_chosen():
    pool = samples((0, 0.9), (1, 0.4), (1, 0.6), (2, 0.1), (2, 0.1), (2, 0.1))
    assert (best_score(pool).id, weighted_vote(pool).id, vote(pool).id) == ("0", "2", "3")


def test_ties_go_to_the_earliest_position():
    pool = samples((1, 0.5), (0, 0.5), (0, 0.5), (1, 0.5))
    assert [choose(pool).id for choose in (vote, weighted_vote, best_score)] == ["0"] * 3


def test_unscored_samples_rank_last_and_fall_back_to_a_vote():
    assert best_score(samples((0, None), (1, 0.0))).id == "1"
    assert weighted_vote(samples((0, None), (0, None), (1, 0.01))).id == "2"
    assert weighted_vote(samples((0, None), (1, None), (1, None))).id == "1"


def test_a_repeated_text_takes_no_place_in_the_beam():
    pool = [Sample((i,), steps=(text,), score=1 - i / 10) for i, text in enumerate("aabc")]
    assert [sample.id for sample in keep_best(pool, 2)] == ["0", "2"]
    assert [sample.pruned for sample in pool] == [False, True, False, True]


def test_pass_at_k():
    assert pass_at_k(4, 1, 2) == pytest.approx(0.5)
    assert (pass_at_k(4, 3, 2), pass_at_k(4, 0, 4)) == (1, 0)


def test_hash_index_agrees_with_a_dict(monkeypatch):
    monkeypatch.setattr(HashIndex, "_MERGE_AT", 7)
    rng, index = random.Random(1), HashIndex()
    pairs = {rng.getrandbits(63): rng.getrandbits(63) for _ in range(200)}
    for key, value in pairs.items():
        assert key not in index
        index.add(key, value)
    assert {key: index.get(key) for key in pairs} == pairs
    assert not any(key + 1 in index for key in pairs)
    assert index.count_congruent(1, 3) == sum(key % 3 == 1 for key in pairs)


def test_siblings_that_share_their_worst_step_are_ranked_by_the_newest():
    pool = [
        Sample((i,), steps=("a", str(i)), score=0.2, step_scores=(0.2, last))
        for i, last in enumerate((0.3, 0.9))
    ]
    assert [sample.id for sample in keep_best(pool, 1)] == ["1"]
