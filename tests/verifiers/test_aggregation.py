import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout.errors import RequestError
from rollout.verifiers.aggregation import aggregate, probability


def test_each_rule():
    rules = {"last": 0.75, "min": 0.25, "product": 0.09375, "mean": 0.5}
    assert {rule: aggregate(rule, (0.5, 0.25, 0.75)) for rule in rules} == rules


def test_large_logits_still_rank():
    scores = [probability(x) for x in (-900, -800, -40, 0, 23, 25, 25.1, 40, 40.5, 100, 101)]
    assert scores == sorted(set(scores))
    assert 0 < scores[0] < scores[-1] < 1


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_it_is_the_sigmoid(logit):
    assert probability(logit) == pytest.approx((1 + math.tanh(logit / 2)) / 2, abs=1e-10)
    assert 0 <= probability(logit) <= 1


@pytest.mark.parametrize("logit", [math.nan, math.inf, -math.inf])
def test_a_logit_that_is_not_finite_is_an_error(logit):
    with pytest.raises(RequestError):
        probability(logit)


def test_products_of_a_thousand_steps_still_rank():
    scores = [aggregate("product", [0.05] * steps) for steps in range(1000, 0, -1)]
    assert scores == sorted(set(scores))
    assert aggregate("product", [0.05] * 1000 + [0.0]) == 0 < scores[0]
