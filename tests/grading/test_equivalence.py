import re
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout.errors import RequestError
from rollout.grading.equivalence import plainly_equal
from rollout.grading.reading import read_value
from tests.support.grading import boxed, grade, groups


def pairs():
    for line in Path(__file__).with_name("equivalence.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            first, *others = re.split(" [=!?]= ", line)
            same = None if " ?= " in line else " == " in line
            yield from ((first, other, same) for other in others)


@pytest.mark.parametrize(("first", "second", "same"), list(pairs()))
def test_pairs(math, first, second, same):
    verdict = {True: "correct", False: "wrong", None: "undecided"}[same]
    assert grade(math, first, boxed(second)).verdict == verdict
    assert groups(math, boxed(second), boxed(first)) == [0, 0 if same else 1]


@pytest.mark.parametrize(
    ("gold", "answer", "problem", "correct"),
    [
        ("0.4", r"0.4\%", "What percent of the parts are faulty?", True),
        ("0.4", r"0.4\%", "What is the probability?", False),
        ("4", r"\$4 \text{ million}", "How much is left, in millions of dollars?", True),
        ("4", r"4 \text{ billion}", "How much is left, in millions of dollars?", False),
        ("7", r"7 \text{ dozen}", "How many dozens of eggs does she eat?", True),
        ("7", r"7 \text{ dozen}", "How many eggs does she eat?", False),
        ("52_8", "52", "", True),
        ("52", "52_8", "", False),
        ("52_8", "42", "", False),
        ("204", "m + n = 200 + 4 = 204", "The ratio is m/n. Find $m+n$.", True),
        ("3/5", r"\sin(\theta) = 0.6", r"What is the value of $\sin \theta$?", True),
        ("5", "3x + y = 5", "Given 3x + y = 5 and y = -10, find $x$.", False),
        ("3", "x = 2, x = 3", "Find x.", False),
    ],
)
def test_the_question_may_supply_a_scale_a_base_or_a_left_side(
    math, gold, answer, problem, correct
):
    assert grade(math, gold, boxed(answer), problem=problem).correct is correct


@pytest.mark.parametrize(
    "gold",
    [
        "$72$",
        r"\(72\)",
        r"\boxed{72}",
        "48 + 24 = 72 clips.\n#### 72",
        "The answer is 72.",
        " 72\n",
    ],
)
def test_a_gold_may_be_wrapped(math, gold):
    assert grade(math, gold, boxed("72")).correct is True
    assert grade(math, gold, boxed("48")).correct is False


@pytest.mark.parametrize(
    "gold",
    [
        r"\frac{1}{",
        "3 +* 4",
        "\frac{1}{2}",
        "She sold 48 in April and 72 in all",
        "see the worked solution at the back of the book",
        "N/A",
        "?",
        "9" * 5000,
    ],
)
def test_an_unreadable_gold_is_an_error_and_not_a_label(math, gold):
    with pytest.raises(RequestError, match="cannot read the gold"):
        grade(math, gold, boxed("72"))


def test_an_unreadable_answer_is_undecided(math):
    assert grade(math, "7", boxed("3 +* 4"))[2:4] == ("undecided", None)


def spellings(number):
    top, bottom = number.numerator, number.denominator
    yield from (f"{top}/{bottom}", rf"\dfrac{{{3 * top}}}{{{3 * bottom}}}")
    if bottom == 1:
        grouped = f"{top:,}"
        yield from (grouped.replace(",", mark) for mark in (",", r"\,", "{,}", r",\!", "\u202f"))
        yield from (f"{top}.00", rf"{top}\text{{ cm}}", f"x = {top}", f"{top}0e-1")


numbers = st.integers(-(10**30), 10**30).map(Fraction) | st.fractions(max_denominator=10**9)


@given(numbers, numbers)
def test_plain_numbers_compare_exactly_without_sympy(one, other):
    for first in spellings(one):
        assert plainly_equal(read_value(first), read_value(str(one))) is True
        assert plainly_equal(read_value(first), read_value(str(other))) is (one == other)


PIECES = r"1 0 25 . , - / : _ ^ { } ( ) [ ] \{ \} = < x m \frac \text{ \pm \cup % $ or km e ½ ² ٣"
answers = st.lists(st.sampled_from([*PIECES.split(), " "]), min_size=1, max_size=9).map("".join)


@given(answers, answers)
def test_comparison_is_reflexive_and_symmetric(one, other):
    first, second = read_value(one), read_value(other)
    assert plainly_equal(first, first) is True
    assert {plainly_equal(first, second), plainly_equal(second, first)} != {True, False}
