import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout.exports.looping import loops
from rollout.exports.overlap import Exclusions, held_out

LONG = (
    "A train leaves the station at 9 and travels 1,200 km at a well-known speed. "
    "When does it arrive?"
)


@given(st.text(max_size=200), st.text("abc 12\n", min_size=1, max_size=15), st.text(max_size=200))
def test_a_loop_is_found_wherever_it_starts(before, unit, after):
    assert loops(before + f"x{unit}" * 70 + after)


@pytest.mark.parametrize(
    "text",
    [
        "|" + "-" * 300 + "|",
        "1" + "0" * 300,
        "0 & 0 & 0 \\\\\n" * 30,
        "Let me check that again. " * 3,
        "".join(f"If n = {n}, then the sum is not a square.\n" for n in range(200)),
    ],
)
def test_tables_numbers_and_case_lists_are_no_loops(text):
    assert not loops(text)


def test_no_reference_solution_loops(data):
    lines = (data / "math500/test.jsonl").read_text().splitlines()
    assert [row["unique_id"] for row in map(json.loads, lines) if loops(row["solution"])] == []


@pytest.mark.parametrize(
    ("evaluation", "problem"),
    [
        (r"What is $\dfrac{1}{2} - 3$?", "what  is \\frac{1}{2}\u22123"),
        (r"Find $\left(x\right)$ if it's 1,000.", "Find (x) if it\u2019s 1000"),
        ("What is 2 + 3?", "What is 2 + 3? Put your answer in a box."),
        (LONG, LONG.replace("well-known", "well known").upper()),
        (LONG, f"Solve this. {LONG[:-20]} Where is it at noon?"),
        (
            "\u4e00\u4e8c\u4e09\u56db\u4e94\u516d\u4e03" * 2,
            "\u95ee" + "\u4e00\u4e8c\u4e09\u56db\u4e94\u516d\u4e03" * 2,
        ),
    ],
)
def test_an_evaluation_problem_is_found_however_it_is_typed(evaluation, problem):
    assert Exclusions([evaluation], 13).match(problem)


@pytest.mark.parametrize("problem", ["What is 2 - 3?", "What is 23?", "What is 2 + 3.5?", "?"])
def test_another_problem_stays(problem):
    assert Exclusions(["What is 2 + 3?", "!", LONG], 13).match(problem) is None


def test_a_shared_instruction_is_no_match():
    asked = "Think step by step, and then put your final answer, as a whole number, in a box. {}?"
    exclusions = Exclusions([asked.format(number) for number in range(11)], 13)
    assert [bool(exclusions.match(asked.format(number))) for number in (10, 11)] == [True, False]


def test_the_split_has_its_share_and_keeps_copies_together():
    sides = [held_out(f"What is {n}?", 0.2, 0) for n in range(2000)]
    assert 350 < sum(sides) < 450
    assert sides == [held_out(f"what is ${n}$", 0.2, 0) for n in range(2000)]
    assert sides != [held_out(f"What is {n}?", 0.2, 1) for n in range(2000)]
