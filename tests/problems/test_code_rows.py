"""Made-up rows with the columns of published code sets."""

import json

import pytest

from rollout.errors import UsageError
from rollout.problems import read_problems
from rollout.problems.code_tests import read_tests
from rollout.problems.row import Row
from rollout.runs.prepare import read_run

ASKED = "Write a function that adds two numbers."
STATEMENT = "Add two numbers.\n\nInput\n\nOne line."
PAIRS = {"inputs": ["1 2\n"], "outputs": ["3\n"]}
TESTS = {"input": ["1 2\n"], "output": ["3\n"]}
SIGNATURE = 'def add(u, e):\n    """Add them."""\n'
SHOWN = "\n\nYour code must pass tests such as this one:\nassert set(add(1, 2)) == {3}"
MBPP = {
    "task_id": 1,
    "text": ASKED,
    "code": "def add(a, b):\r\n  return [a + b]",
    "test_list": ["assert set(add(1, 2)) == {3}", "assert add(0, 0) == [0]"],
    "test_setup_code": "",
    "challenge_test_list": [],
}
APPS = {
    "problem_id": 0,
    "question": STATEMENT,
    "solutions": '["print(3)"]',
    "input_output": json.dumps(PAIRS),
    "difficulty": "interview",
    "starter_code": "",
}
CODE_CONTESTS = {
    "name": "1_A. Sum",
    "description": STATEMENT,
    "public_tests": TESTS,
    "private_tests": TESTS,
    "generated_tests": TESTS,
    "solutions": {"language": [3], "solution": ["print(3)"]},
    "incorrect_solutions": {"language": [3], "solution": ["print(4)"]},
    "is_description_translated": True,
    "untranslated_description": "Addiere zwei Zahlen.",
    "time_limit": {"seconds": 1, "nanos": 0},
    "input_file": "",
    "output_file": "",
}


@pytest.mark.parametrize(
    ("row", "text"),
    [
        (
            {
                "task_id": "HumanEval/0",
                "prompt": SIGNATURE,
                "canonical_solution": "    return u + e\n",
                "test": "def check(candidate):\n    assert candidate(1, 2) == 3\n",
                "entry_point": "add",
            },
            SIGNATURE.strip(),
        ),
        (MBPP, ASKED + SHOWN),
        (MBPP | {"text": "Write add(a, b)."}, "Write add(a, b)."),
        (APPS, STATEMENT),
        (APPS | {"picture_num": "0", "Expected Time Complexity": "O(1)"}, STATEMENT),
        (
            APPS | {"input_output": '{"fn_name": "plus", "inputs": [[1, 2]], "outputs": [3]}'},
            f"{STATEMENT}\n\nThe tests call `plus`.",
        ),
        (CODE_CONTESTS, STATEMENT),
        ({"problem": "Add."} | PAIRS, "Add."),
    ],
)
def test_a_code_row_needs_no_gold_and_says_how_it_is_called(load, caplog, row, text):
    [problem] = load([row], show_call=True)
    assert (problem.text, problem.gold, caplog.messages) == (text, None, [])
    assert read_tests(Row(json.loads(problem.row), ""))


def test_a_row_whose_tests_cannot_be_run_does_not_refuse_its_file(load):
    named_files = {"input_file": "input.txt", "output_file": "output.txt"}
    assert len(load([CODE_CONTESTS, CODE_CONTESTS | named_files | {"description": "Add."}])) == 2


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        (["grader.name=code"], ASKED + SHOWN),
        (["grader.name=code", "problems.show_call=false"], ASKED),
        (["grader.name=none"], ASKED),
        (["grader.name=tests.grading.class_graders:as_told"], ASKED),
        (["grader.name=none", "problems.show_call=true"], ASKED + SHOWN),
    ],
)
def test_a_test_is_shown_only_for_the_code_grader_or_if_asked(save, settings, text):
    config = read_run([f"problems.path={save([MBPP])}", *settings])
    assert [problem.text for problem in read_problems(config.problems, seed=0)] == [text]


def test_a_column_named_test_that_checks_nothing_changes_no_prompt(load):
    row = {"question": "1 + 1?", "answer": "2", "test": "SAT (2019)"}
    assert load([row], show_call=True)[0].text == "1 + 1?"


def test_a_stray_space_does_not_lose_the_problems_own_code():
    row = {"prompt": f" {SIGNATURE}", "test": "assert add(1, 2) == 3", "entry_point": "add"}
    assert read_tests(Row(row, "")).prelude == SIGNATURE


WITH_HELPER = {
    "prompt": f"from math import *\n# A floor\ndef low(x):\n    return floor(x)\n\n{SIGNATURE}",
    "test": "def check(candidate):\n    assert candidate(1, 2) == 3\n",
    "entry_point": "add",
}
SAVED = {
    "every space": lambda text: text.replace(" ", "\u00a0"),
    "indents": lambda text: text.replace("    ", "\u00a0 \u00a0 "),
    "narrow": lambda text: text.replace(" ", "\u202f"),
    "ideographic": lambda text: text.replace(" ", "\u3000"),
    "byte order mark": lambda text: f"\ufeff{text}",
    "zero width": lambda text: text.replace("\n", "\u200b\n"),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("column", WITH_HELPER)
def test_odd_spaces_change_no_code(column, saved):
    tests = read_tests(Row(WITH_HELPER | {column: saved(WITH_HELPER[column])}, ""))
    assert tests == read_tests(Row(WITH_HELPER, ""))
    assert tests.prelude == WITH_HELPER["prompt"]


def test_odd_spaces_change_no_listed_test():
    saved = [test.replace(" ", "\u00a0") for test in MBPP["test_list"]]
    assert read_tests(Row(MBPP | {"test_list": saved}, "")) == read_tests(Row(MBPP, ""))


def test_a_no_break_space_in_a_string_of_valid_code_is_kept():
    row = {"prompt": f"GAP = '\u00a0'\n{SIGNATURE}", "test": "assert add('\u00a0', '')"}
    tests = read_tests(Row(WITH_HELPER | row, ""))
    assert (tests.prelude, tests.source) == (row["prompt"], row["test"])


IMPORTING = f"import math\n{SIGNATURE}"


@pytest.mark.parametrize(
    ("column", "text", "cause"),
    [
        ("prompt", f"GAP\u00a0= 'a\u00a0b'\n{SIGNATURE}", "no-break .* prompt, .* line 1"),
        ("test", "assert\u00a0add('a\u00a0b', '')", "no-break .* tests, .* line 1"),
        ("prompt", IMPORTING.replace('"', "\u201c"), "line 3: invalid character"),
        ("prompt", IMPORTING.replace("    ", ""), "line 3: expected an indented block"),
        ("prompt", IMPORTING.replace("\n", "\\n"), "line 1: .* line continuation"),
        ("test", "assert add(1, 2) == \u22123", "line 1: invalid character"),
    ],
)
def test_code_that_cannot_be_mended_is_refused_with_its_cause(column, text, cause):
    with pytest.raises(UsageError, match=cause):
        read_tests(Row(WITH_HELPER | {column: text}, ""))


@pytest.mark.parametrize(
    "prompt", [f"{SIGNATURE}\nComplete the function above.", "# Task\n\ndef add(a, b)\n\nAdd them."]
)
def test_a_signature_amid_prose_has_no_code_to_lose(prompt):
    assert read_tests(Row(WITH_HELPER | {"prompt": prompt}, "")).prelude == ""


@pytest.mark.parametrize("prompt", [ASKED, f"Complete this:\n{SIGNATURE}", "import and add them"])
def test_a_prompt_in_prose_is_no_code(prompt):
    assert read_tests(Row(WITH_HELPER | {"prompt": prompt}, "")).prelude == ""
