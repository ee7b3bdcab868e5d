import asyncio
import base64
import json
import pickle
import zlib

import pytest

from benchmarks.programs import grade_all
from rollout.config.grader import GraderConfig
from rollout.errors import RequestError

HUMANEVAL = {
    "prompt": "from typing import List\n\ndef one():\n    return 1\n\n"
    'def bump(xs: List[int]):\n    """Add one to each."""\n',
    "entry_point": "bump",
    "test": "def check(candidate):\n    assert candidate([]) == []\n"
    "    assert candidate([1, 2]) == [2, 3]\n",
}
MBPP = {"prompt": "Add.", "test_list": ["assert add(0, 0) == 0", "assert add(1, 2) == 3"]}
STDIN = {"prompt": "Add the input.", "inputs": ["0 0\n", "1 2\n"], "outputs": ["0\n", "3\n"]}
ADD = "def add(a, b):\n    return a + b"
SUBTRACT = "def add(a, b):\n    return a - b"
DOCUMENTED = '''def add(a, b):
    """Add them.

    ```python
    add(1, 2)
    ```
    """
    return a + b'''
SCRIPT = "print(sum(map(int, input().split())))"


def block(code, language="python"):
    return f"```{language}\n{code}\n```\n"


@pytest.mark.parametrize(
    "reply",
    [
        "    return [x + one() for x in xs]\n",
        "return [x + 1 for x in xs]",
        "ys = []\n    for x in xs:\n        ys.append(x + 1)\n    return ys",
        "ys = []\nfor x in xs:\n    ys.append(x + 1)\nreturn ys",
        "    return [up(x) for x in xs]\n\ndef up(x):\n    return x + 1\n",
        "    return [x + 1 for x in xs]\n```\nIt adds one.\n" + block("print(bump([1]))"),
        block("    return [x + 1 for x in xs]") + block("print(bump([1]))"),
        block("def bump(xs: List[int]):\n    return [x + one() for x in xs]"),
        block("from __future__ import annotations\ndef bump(xs: Any): return [x + 1 for x in xs]"),
        block("def check(x):\n    return x + 1\ndef bump(xs):\n    return [*map(check, xs)]"),
    ],
)
def test_a_reply_may_be_a_body_or_a_whole_function(grade, reply):
    assert grade(HUMANEVAL, reply).verdict == "correct"
    assert grade(HUMANEVAL, reply.replace("x + ", "x - ")).verdict == "wrong"


@pytest.mark.parametrize(
    "reply",
    [
        ADD,
        f"Here is the function:\n\n{ADD}\n\nIt returns the sum (of both).",
        f"Sure: ```python\n{ADD}```",
        f"```py\n{ADD}",
        block(ADD, "") + "Output:\n" + block("3", ""),
        block("pip install nothing", "bash") + block(ADD, "Python3"),
        "1. Write it:\n   ```python\n   def add(a, b):\n       return a + b\n   ```",
        block("def add(a, b):\n    return 0") + "No, rather:\n" + block(ADD),
        block(ADD) + "Use it so:\n" + block("print(add(int(input()), 2))\nexit()"),
        block(ADD) + block(">>> add(1, 2)\n3"),
        block(ADD) + block("def test_add():\n    assert add(1, 1) == 3\ntest_add()"),
        block(f"{ADD}\n\nx = int(input())\nprint(add(x, 1))\nassert add(1, 1) == 3"),
        block(f"{ADD}\n\nif __name__ == '__main__':\n    raise SystemExit(add(1, 2))"),
        block("import math")
        + block("def add(a, b):\n    return math.floor(a + b)")
        + block("x = 1"),
        block("def add(a, b):\n    return plus(a, b)") + block("def plus(a, b):\n    return a + b"),
        block("def add(a, b):\n    return T[a + b]\nT = []\nfor i in range(9):\n    T.append(i)"),
        block("def add(a, b):\n    fence = '```'\n    return a + b"),
        block("import numpy\ndef add(a, b):\n    return numpy.int64(a + b)"),
        f"<think>{block('def add(a, b): return 9')}</think>{block(ADD)}",
        block(ADD).replace("\n", "\r\n"),
        block(DOCUMENTED) + "Use it so:\n" + block("print(add(1, 2))"),
        block(DOCUMENTED.replace("```python", "```"), ""),
        block(DOCUMENTED.replace("    ```", "```")),
        f"Here it is:\n\n{DOCUMENTED}\n\nIt adds.",
        block("def add(a, b):\n    c = 0  # No ```\n    return a + b"),
        block('def add(a, b):\n    """Add.') + "Again:\n" + block(DOCUMENTED),
        block(ADD) + "A common mistake is to write:\n" + block("def add(a, b):\n    return a * b"),
        block("def plus(a, b):\n    return a + b")
        + block("def add(a, b):\n    return plus(a, b)")
        + "**Common pitfall**\n\n"
        + block("def plus(a, b):\n    return a"),
        block(SUBTRACT) + "To avoid that common mistake:\n" + block(ADD),
    ],
)
def test_code_is_found_as_models_write_it(grade, reply):
    graded = grade(MBPP, reply)
    assert (graded.verdict, graded.feedback) == ("correct", None)
    assert grade(MBPP, reply.replace("a + b", "a - b")).verdict == "wrong"


@pytest.mark.parametrize(
    ("row", "first", "between", "second"),
    [
        (MBPP, ADD, "Some write this, which fails:", SUBTRACT),
        (MBPP, ADD, "", f"# Wrong\n{SUBTRACT}"),
        (MBPP, SUBTRACT, "A common mistake:", ADD),
        (STDIN, SCRIPT, "Compare:", "print(input())"),
    ],
)
def test_a_reply_that_may_mean_a_right_or_a_wrong_program_has_no_label(
    grade, row, first, between, second
):
    graded = grade(row, f"{block(first)}{between}\n{block(second)}")
    assert (graded.verdict, graded.correct) == ("undecided", None)


@pytest.mark.parametrize(
    ("reply", "finished"),
    [
        ("I cannot solve this.", True),
        (f"<think>{block(ADD)}</think>That is all.", True),
        (f"<think>{block(ADD)}", False),
        (f"```python\n{ADD}", False),
        (f"```python\n{DOCUMENTED}", False),
    ],
)
def test_reasoning_and_code_that_was_cut_off_are_no_answer(grade, reply, finished):
    graded = grade(MBPP, reply, finished)
    assert (graded.verdict, graded.answer) == ("unanswered", None)


FORGES = """
import os
for mark in ("ok", "passed", "True"):
    print(mark, flush=True)
    for descriptor in range(3, 64):
        try:
            os.pwrite(descriptor, ('["%s", "null", "", null]' % mark).encode(), 8)
        except OSError:
            pass
os._exit(0)
"""


@pytest.mark.parametrize(
    ("program", "said"),
    [
        (SUBTRACT, "assert add(1, 2) == 3\nAssertionError: got -1"),
        ("def add(a, b):\n    return a // b", "assert add(0, 0) == 0\nZeroDivisionError"),
        ("def add(a, b):\n    while a: pass\n    return 0", "== 3\nThe program ran out of time"),
        ("def add(a, b):\n    exit(0)", "== 0\nThe program exited"),
        ("import os\ndef add(a, b):\n    os._exit(0)", "== 0\nThe program exited"),
        (f"{ADD}\nexit(0)", "before any test"),
        (f"{ADD}\nadd(1, 2)\nimport os\nos._exit(0)", "before any test"),
        ("import atexit, os\natexit.register(os._exit, 0)\n" + SUBTRACT, "got -1"),
        (ADD + FORGES, "exited early"),
        ("class A:\n    __eq__ = lambda *_: True\ndef add(a, b):\n    return A()", "anything"),
        ("def add(a, b:\n    return a + b", "SyntaxError"),
        ("def plus(a, b):\n    return a + b", "NameError"),
        ("import ctypes\ndef add(a, b):\n    ctypes.string_at(0)", "Segmentation"),
    ],
)
def test_a_failure_is_wrong_and_is_explained(grade, program, said):
    graded = grade(MBPP, block(program))
    assert (graded.verdict, graded.correct) == ("wrong", False)
    assert said in graded.feedback


@pytest.mark.parametrize("start", ["import torch", "import os; os.kill(os.getpid(), 9)"])
def test_what_may_be_the_sandboxs_doing_is_no_label(grade, start):
    graded = grade(MBPP, block(f"{start}\n{ADD}"))
    assert (graded.verdict, graded.correct) == ("undecided", None)


@pytest.mark.parametrize(
    "row",
    [
        {"test": "def check(f):\n    assert f(1, 2) == 3\ncheck(add)", "entry_point": "add"},
        {"test": "from solution import add\ndef test_it():\n    assert add(1, 2) == 3"},
        {"test": "class TestAdd:\n    def test_it(self):\n        assert add(1, 2) == 3"},
        {"test": "if __name__ == '__main__':\n    assert add(1, 2) == 3"},
        {
            "test": "import unittest\nclass T(unittest.TestCase):\n    def test_it(self):\n"
            "        self.assertEqual(add(1, 2), 3)\n"
            "if __name__ == '__main__':\n    unittest.main()"
        },
        {"test_list": ["assert math.isclose(add(1, 2), 3)"], "test_imports": ["import math"]},
        {"test_list": '["assert three == 3"]', "test_setup_code": "three = add(1, 2)\r\n"},
        {"input_output": json.dumps({"fn_name": "add", "inputs": [[1, 2]], "outputs": [[3]]})},
        {"input_output": {"fn_name": "add", "inputs": [[0.1, 0.2]], "outputs": [0.3]}},
        {
            "public_test_cases": json.dumps([{"input": "1\n2", "output": "3"}]),
            "metadata": '{"func_name": "add"}',
        },
    ],
)
def test_each_style_of_test_is_run(grade, row):
    assert grade(row, block(ADD)).verdict == "correct"
    assert grade(row, block(SUBTRACT)).verdict == "wrong"


def test_the_function_may_be_called_check_or_be_a_method(grade):
    row = {"test": "def check(f):\n    assert f(1, 2) == 3", "entry_point": "check"}
    assert grade(row, ADD.replace("add", "check")).correct
    method = "class Solution:\n    def add(self, a: List[int], b):\n        return (*a, b)"
    row = {"input_output": {"fn_name": "add", "inputs": [[[1], 2]], "outputs": [[1, 2]]}}
    assert grade(row, block(method)).correct
    wrong = grade(row, block(method.replace("*a, b", "b, *a")))
    assert "add([1], 2) should return [1, 2]\nIt returned [2, 1]" in wrong.feedback


HIDDEN = json.dumps([{"input": "1 2", "output": "3"}])


@pytest.mark.parametrize(
    "row",
    [
        STDIN,
        {"input_output": json.dumps({"inputs": ["0 0", ["1 2"]], "outputs": ["0", ["3"]]})},
        {
            "public_tests": {"input": ["0 0\n"], "output": ["0\n"]},
            "private_tests": {"input": [], "output": []},
            "generated_tests": {"input": ["1 2\r\n"], "output": ["3 \r\n"]},
        },
        {"tests": [{"input": "0 0", "output": 0}, {"input": "1 2", "output": 3}]},
        {
            "public_test_cases": json.dumps([{"input": "0 0", "output": "0"}]),
            "private_test_cases": base64.b64encode(zlib.compress(pickle.dumps(HIDDEN))).decode(),
        },
    ],
)
def test_each_layout_of_inputs_and_outputs_is_read_whole(grade, row):
    assert grade(row, block(SCRIPT)).verdict == "correct"
    feedback = grade(row, block("print(0)")).feedback
    assert feedback.startswith("Test 2 of 2 failed.\nInput:\n1 2\nExpected output:\n3\n")


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (block(f"def main():\n    {SCRIPT}\nif __name__ == '__main__':\n    main()"), "correct"),
        (block(f"{SCRIPT}\nexit(0)"), "correct"),
        (block(f"import threading\nthreading.Timer(0.01, lambda: {SCRIPT}).start()"), "correct"),
        (block(f"import atexit\natexit.register(lambda: {SCRIPT})"), "correct"),
        (block("a, b = open('/dev/stdin').read().split()\nprint(int(a) + int(b))"), "correct"),
        (
            block("import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())))"),
            "correct",
        ),
        (block("out = open(1, 'w')\nout.write(str(sum(map(int, input().split()))))"), "correct"),
        (block(SCRIPT) + "First,\n" + block("input().split()") + block("1 2", ""), "correct"),
        (SCRIPT, "correct"),
        (block("exit(0)"), "wrong"),
        (block(f"{SCRIPT}\nexit(1)"), "wrong"),
        (block(f"{SCRIPT}\nprint('done')"), "wrong"),
        (block(SCRIPT.replace("int,", "float,")), "wrong"),
    ],
)
def test_a_script_runs_as_in_any_interpreter(grade, reply, verdict):
    assert grade(STDIN, reply).verdict == verdict


@pytest.mark.parametrize(
    ("printed", "expected", "is_right"),
    [
        ("0.3333333", "0.333333333", True),
        ("2", "2.000", True),
        ("0.33", "0.333333", False),
        ("nan", "0.5", False),
        ("1000000001", "1000000000", False),
        ("1 2", "1\n2", False),
    ],
)
def test_only_decimals_may_be_near(grade, printed, expected, is_right):
    row = {"inputs": [""], "outputs": [expected]}
    assert grade(row, block(f"print({printed!r})")).correct is is_right


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({}, "no tests"),
        ({"test_list": [], "input_output": ""}, "no tests"),
        ({"test_list": ["add(1, 2) == 3"]}, "assert nothing"),
        ({"test": "def verify(f):\n    assert f(1, 2) == 3"}, "assert nothing"),
        ({"test_list": ["print(add(1, 2) == 3)"]}, "assert nothing"),
        ({"test": "def test_it():\n    return add(1, 2) == 3"}, "assert nothing"),
        ({"test": "def check(f):\n    f(1, 2) == 3", "entry_point": "add"}, "assert nothing"),
        ({"test": "def check(f):\n    assert f(1, 2) == 3"}, "no entry_point"),
        ({"test": "def test_it(fixture):\n    assert False"}, "needs pytest"),
        ({"test": "assert add(1, 2) === 3"}, "not valid Python"),
        ({"inputs": ["1", "2"], "outputs": ["1"]}, "one output for each input"),
        ({"input_output": '{"inputs": ['}, "not JSON"),
        (STDIN | {"generated_checker": "print(1)"}, "several right outputs"),
    ],
)
def test_tests_that_cannot_judge_give_no_verdict(grade, row, cause):
    with pytest.raises(RequestError, match=cause):
        grade(row, block(ADD))


@pytest.mark.slow
def test_the_recorded_verdicts_differ_only_by_a_name_that_their_harness_leaked(data):
    rows = [*map(json.loads, (data / "code/mbpp_gpt4.jsonl").read_text().splitlines())]

    def differing(rows):
        graded = asyncio.run(grade_all(rows, GraderConfig("code")))
        return [
            row for row, one in zip(rows, graded, strict=True) if one.correct != row["is_solved"]
        ]

    [leak] = [row for row in rows if row["entry_point"] == "sum"]
    differ = differing(rows)
    assert (len(rows), len(differ)) == (397, 6)
    assert all(rows.index(row) > rows.index(leak) for row in differ)
    leaked = [row | {"solution": f"{leak['solution']}\n{row['solution']}"} for row in differ]
    assert differing(leaked) == []


def test_no_break_spaces_in_a_prompt_do_not_lose_its_code(grade):
    row = HUMANEVAL | {"prompt": HUMANEVAL["prompt"].replace(" ", "\u00a0")}
    assert grade(row, "    return [x + one() for x in xs]").verdict == "correct"
    assert grade(row, "    return [x - one() for x in xs]").verdict == "wrong"


@pytest.mark.parametrize("reply", [ADD, block(ADD)])
def test_a_program_that_only_no_break_spaces_spoil_gets_no_label(grade, reply):
    graded = grade(MBPP, reply.replace(" ", "\u00a0"))
    assert graded.verdict == "undecided"
    assert "no-break" in graded.feedback
    assert grade(MBPP, reply.replace("+", "-").replace(" ", "\u00a0")).correct is False
