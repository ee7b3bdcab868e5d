import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout.errors import UsageError
from rollout.problems.values import gold_text, nested, parse_float, to_json


@pytest.mark.parametrize(
    ("value", "gold"),
    [
        *[(value, "18") for value in (18, 18.0, "18", " 18.00 ", Decimal("18.0"), ["18"], b"18")],
        *[(value, "1000") for value in ("1,000", "1,000.0", "1\u00a0000", 1e3, "1E+03")],
        *[(value, None) for value in (None, "", " ", float("nan"), [])],
        ("-1,234,567.5", "-1234567.5"),
        ("\u22127", "-7"),
        ("\uff11\uff18", "18"),
        (0, "0"),
        (-0.0, "0"),
        (1e-7, "0.0000001"),
        ("1e-05", "0.00001"),
        (10**40 + 1, "1" + "0" * 39 + "1"),
        (parse_float("0.12345678901234567890123"), "0.12345678901234567890123"),
        (parse_float("9007199254740993.0"), "9007199254740993"),
        (parse_float("1e-400"), "0." + "0" * 399 + "1"),
        (parse_float("1e999999999"), r"1 \times 10^{999999999}"),
        (False, "false"),
        ("cafe\u0301", "caf\u00e9"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_gold_is_the_same_however_its_number_was_typed(value, gold):
    assert gold_text(value) == gold


@pytest.mark.parametrize(
    "text", ["007", "1/2", "3.10", "1,2", "1, 234", "0,125", "1234,567", "(1,234)", "2e-1", "50%"]
)
def test_other_text_stays_as_typed(text):
    assert gold_text(text) == text


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [("1,234", "1234", "1.234"), ("1.234", "1.234", "1234"), ("2,5", "2,5", "2.5")],
)
def test_two_readings_need_the_decimal_mark(text, point, comma):
    assert (gold_text(text, "point"), gold_text(text, "comma")) == (point, comma)
    with pytest.raises(UsageError, match="decimal_mark"):
        gold_text(text, None)


@pytest.mark.parametrize(
    ("text", "gold"),
    [("1,000", "1000"), ("1.234,5", "1234.5"), ("1,234.5", "1234.5"), ("18,00", "18")],
)
def test_one_reading_does_not(text, gold):
    assert gold_text(text, None) == gold


def test_a_list_of_golds_is_not_guessed_at():
    with pytest.raises(UsageError, match="alternatives or parts"):
        gold_text([1, 234])


@given(st.integers(-(10**15), 10**15))
def test_every_spelling_of_an_integer_agrees(number):
    spellings = [number, float(number), f"{number:,}", f"{number}.0", f"{number:,}.00"]
    assert {gold_text(spelling) for spelling in spellings} == {str(number)}


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_float_keeps_its_value(number):
    assert float(gold_text(number)) == number
    assert "e" not in gold_text(number)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_json_survives(value):
    assert json.loads(to_json(value)) == value


def test_lists_spelled_out_in_a_cell():
    assert nested('["a", "b"]') == nested("['a', 'b']") == ["a", "b"]
    assert nested("['a' 'b']") == "['a' 'b']"
