import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest

from rollout.analysis.votes import NONE, SampleSets
from rollout.core import selection
from rollout.core.stopping import RULES, top_two
from tests.support.reports import solutions

# Sums of these tie, or miss a tie, only if they are taken exactly.
SCORES = [None, 0.0, 0.1, 0.2, 0.3, 0.6, 0.7, 1 - 1e-12, 1.0, 1e-300]


def ballots_of(lines, padding=0):
    samples = [sample for line in lines for sample in line]
    rows = SimpleNamespace(
        group=np.array([-1 if s.answer_group is None else s.answer_group for s in samples]),
        score=np.array([s.score for s in samples], float),
        whole_reply=np.array([s.finish_reason == "stop" and bool(s.text) for s in samples]),
    )
    cells = np.arange(len(samples)).reshape(len(lines), -1)
    cells = np.insert(cells, [0] * padding, NONE, axis=1)
    return SampleSets(rows, cells), [*samples, None]


@pytest.mark.parametrize("rule", ["vote", "weighted_vote", "best_score"])
@pytest.mark.parametrize(("width", "padding"), [(1, 0), (2, 1), (5, 0), (9, 2), (40, 0)])
def test_the_winner_is_the_very_sample_that_a_run_selects(rule, width, padding):
    rng = random.Random(width)
    lines = [
        solutions(
            rng.choices([None, 0, 1, 5], k=width), rng.choices(rng.sample(SCORES, 3), k=width)
        )
        for _ in range(600)
    ]
    for sample in itertools.chain(*lines):
        sample.text, sample.finish_reason = "Prose.", rng.choice(["stop", "length"])
    sample_sets, samples = ballots_of(lines, padding)
    winners = [samples[index] for index in getattr(sample_sets, rule)()]
    assert winners == [getattr(selection, rule)(line) for line in lines]


def test_equal_sums_tie_whatever_the_order_of_adding():
    line = solutions([0, 1, 0, 1, 0, 1], [0.3, 0.1, 0.2, 0.2, 0.1, 0.3])
    assert 0.3 + 0.2 + 0.1 < 0.1 + 0.2 + 0.3
    assert ballots_of([line])[0].weighted_vote().tolist() == [0]


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("cap", [1, 3, 12, 40])
def test_a_replay_stops_where_the_rule_does(name, cap):
    rng, rule = random.Random(cap), RULES[name]
    groups = [rng.choices([None, 0, 1, 2], [1, 9 * rng.random(), 2, 1], k=cap) for _ in range(300)]
    lines = [solutions(line) for line in groups]
    stops = [
        next(n for n in range(1, cap + 1) if rule(*top_two(line[:n]), n, cap)) for line in groups
    ]
    sample_sets, samples = ballots_of(lines)
    drawn = sample_sets.drawn(rule)
    assert drawn.sum(axis=1).tolist() == stops
    expected = [selection.vote(line[:n]) for line, n in zip(lines, stops, strict=True)]
    assert [samples[index] for index in sample_sets.vote(drawn)] == expected
