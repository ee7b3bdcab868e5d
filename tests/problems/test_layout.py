import datetime
import json
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollout.core.messages import Message
from rollout.core.problem import Solution
from rollout.errors import UsageError

USER = {"role": "user", "content": "Q"}


def parquet(table):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("row", "gold"),
    [
        ({"question": "Q", "answer": "2*500=<<2*500=1000>>1000\n#### 1,000"}, "1000"),
        ({"problem": "Q", "solution": r"Not \boxed{1} but $\boxed{\frac{1}{2}}$."}, r"\frac{1}{2}"),
        ({"problem": "Q", "solution": "#### Step 1\nSo\n\\boxed{3}"}, "3"),
        ({"problem": "Q", "solution": r"\boxed{1}", "answer": "2"}, "2"),
        ({"problem": "Q", "solution": "A proof with no box."}, None),
        ({"prompt": "Q", "solution": "34"}, "34"),
        ({"Problem": "Q", "Answer": 33}, "33"),
        ({" QUESTION ": " Q\r\n", "Final Answer": "025"}, "025"),
        ({"question": "Q", "answer": 0}, "0"),
        ({"question": "Q"}, None),
    ],
)
def test_layouts_that_need_no_settings(load, row, gold):
    [problem] = load([row])
    assert (problem.text, problem.gold, problem.solutions) == ("Q", gold, ())
    assert json.loads(problem.row) == row


def test_verl(load):
    row = {
        "prompt": [{"role": "system", "content": "S"}, USER],
        "question": "left by the converter",
        "answer": "so is this",
        "reward_model": {"style": "rule", "ground_truth": "18"},
        "extra_info": {"index": 0},
    }
    [problem] = load(parquet(pa.Table.from_pylist([row])), "p.parquet")
    assert (problem.text, problem.gold) == ("Q", "18")
    assert problem.messages == (Message("system", "S"), Message("user", "Q"))


@pytest.mark.parametrize("spell", [list, json.dumps, repr])
def test_the_answering_turn_stays_out_of_the_prompt(load, spell):
    shot = [{"role": "user", "content": "1+1?"}, {"role": "assistant", "content": "2"}]
    parts = {"role": "user", "content": [{"type": "text", "text": "Q"}]}
    [problem] = load([{"messages": spell([*shot, parts, {"role": "assistant", "content": "18"}])}])
    assert [turn.content for turn in problem.messages] == ["1+1?", "2", "Q"]
    assert problem.gold is None


def test_named_columns(load):
    row = {"Task": "Q", "question": "other", "answer": "1", "meta": {"key": 7.0, "result": 2}}
    [problem] = load([row], problem_column="task", gold_column="meta.result", id_column="meta.key")
    assert (problem.id, problem.text, problem.gold) == ("7", "Q", "2")
    assert load([row], gold_column="none")[0].gold is None


@pytest.mark.parametrize(
    ("row", "settings", "message"),
    [
        ({"task": "Q", "x": 1}, {}, 'problem_column. The columns are: "task", "x"'),
        ({"problem": "Q", "question": "R"}, {}, '"problem", "question" .*problem_column'),
        ({"problem": "Q", "answer": 1, "target": 2}, {}, '"answer", "target" .*gold_column'),
        ({"problem": "Q"}, {"gold_column": "y"}, 'gold_column names "y".*"problem"'),
        ({"problem": " "}, {}, 'no text in column "problem"'),
        ({"problem": ["Q", "R"]}, {}, "must be text"),
        ({"prompt": [{"role": "assistant", "content": "A"}]}, {}, 'role "user"'),
        ({"prompt": [{"role": "user", "content": [{"type": "image"}]}]}, {}, "image"),
        ({"problem": "x" * 1_000_001}, {}, "limit of 1,000,000"),
        ({"problem": "Q", "notes": "x" * 16_000_001}, {}, "limit of 16,000,000"),
        ({"problem": "Q", "s": []}, {"solutions_column": "s"}, "no solution"),
        ({"problem": "Q", "s": [["a"]]}, {"solutions_column": "s"}, "steps_column"),
        ({"problem": "Q", "s": "a"}, {"steps_column": "s"}, "solutions_column"),
        ({"problem": "Q", "steps": ["a"]}, {"solutions_column": "steps"}, "steps_column"),
        ({"problem": "Q", "choices": ["x", "y", "z"], "answer": 1}, {}, "index0 or index1"),
        ({"problem": "Q", "choices": ["5", "0"], "answer": 0}, {}, "text or index0"),
        ({"problem": "Q", "choices": ["B", "A"], "answer": "A"}, {}, "letter or text"),
        ({"problem": "Q", "choices": ["x", "y"], "answer": "E"}, {}, "none of the options"),
        ({"problem": "Q", "options": "['x' 'y']"}, {}, "list of 2 to 26"),
    ],
)
def test_an_unclear_row_is_refused(load, row, settings, message):
    with pytest.raises(UsageError, match=f"p.jsonl, line 1: .*{message}"):
        load([row], **settings)


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"choices": ["1.5", "2.5"], "answer": "b"}, {}),
        ({"choices": ["1.5", "2.5"], "answer": 2.5}, {}),
        ({"choices": ["1.5", "2.5"], "answer": 2}, {}),
        ({"choices": ["1.5", "2.5"], "answer": 1}, {"choice_gold": "index0"}),
        ({"options": ["A)1.5", "B)2.5"], "answer": "(B)"}, {}),
        ({"options": {"B": 2.5, "A": 1.5}, "answer": "B"}, {}),
        ({"options": "['1.5', '2.5']", "answer": "B"}, {}),
        ({"choices": {"text": ["1.5", "2.5"], "label": ["1", "2"]}, "answerKey": "2"}, {}),
        ({"A": "1.5", "B": "2.5", "C": "", "answer": "B"}, {}),
        ({"Option 1": "1.5", "Option 2": "2.5", "answer": "B"}, {}),
        ({"question": "Q\n\nA. 1.5\nB. 2.5", "options": ["1.5", "2.5"], "answer": "B"}, {}),
    ],
)
def test_options_reach_the_model(load, columns, settings):
    [problem] = load([{"question": "Q", **columns}], **settings)
    assert (problem.text, problem.gold) == ("Q\n\nA. 1.5\nB. 2.5", "B")


def test_options_reach_a_conversation(load):
    [problem] = load([{"prompt": [USER], "choices": ["x", "y"]}])
    assert problem.messages == (Message("user", "Q\n\nA. x\nB. y"),)


@pytest.mark.parametrize(
    ("key", "cell", "solutions"),
    [
        ("solutions_column", r"\boxed{9}", [Solution(r"\boxed{9}")]),
        ("solutions_column", ["a", "b"], [Solution("a"), Solution("b")]),
        ("steps_column", ["a", "b"], [Solution("a\n\nb", ("a", "b"))]),
        ("steps_column", [["a"], ["b"]], [Solution("a", ("a",)), Solution("b", ("b",))]),
    ],
)
def test_solutions_to_label_never_give_the_gold(load, key, cell, solutions):
    [problem] = load([{"problem": "Q", "solution": cell}], **{key: "solution"})
    [from_csv] = load(f"problem\tsolution\nQ\t{cell}\n", "p.tsv", **{key: "solution"})
    assert list(problem.solutions) == list(from_csv.solutions) == solutions
    assert problem.gold is None


@pytest.mark.parametrize(
    ("cell", "gold"), [("NA", None), ("['2']", "2"), ("[1, 2]", "[1, 2]"), ("(1,234)", "(1,234)")]
)
def test_golds_that_csv_spelled_out(load, cell, gold):
    assert load(f'problem,answer\nQ,"{cell}"\n', "p.csv")[0].gold == gold


@pytest.mark.parametrize(
    "cell",
    ["02-Jan", "Jan-32", "2-Jan-26", "01. Feb", "1/2/2026", "1.23457E+11", "#NAME?", "(7)", "2.5-"],
)
def test_a_gold_that_a_spreadsheet_rewrote(load, cell):
    with pytest.raises(UsageError, match=r"row 2: .*spreadsheet"):
        load(f"problem,answer\nQ,{cell}\n", "p.csv")


def test_decimal_commas_among_semicolons(load):
    content = "problem;answer\nQ;1,000\nR;2,125\n"
    with pytest.raises(UsageError, match=r'row 3: the gold "2,125" is 2\.125 .* and 2125'):
        load(content, "p.csv")
    assert load(content, "p.csv", decimal_mark="comma")[1].gold == "2.125"


def test_json_numbers_keep_their_digits(load):
    [problem] = load('{"problem": "Q", "answer": 0.10000000000000000001, "x": NaN}')
    assert problem.gold == "0.10000000000000000001"
    assert problem.row == '{"problem": "Q", "answer": 0.10000000000000000001, "x": null}'


def test_latex_typed_into_json_with_one_backslash(load):
    [problem] = load(r'{"problem": "2 \times 1/4?\n\tthen", "solution": "\boxed{\frac{1}{2}}"}')
    assert (problem.text, problem.gold) == ("2 \\times 1/4?\n\tthen", r"\frac{1}{2}")


def test_lone_surrogates_are_cleaned_everywhere(load):
    bad = "a\ud83d"
    row = {"id": bad, "prompt": [{**USER, "content": bad}], "answer": bad, "s": [bad], bad: "😀"}
    [problem] = load([row], steps_column="s")
    assert {problem.id, problem.text, problem.gold, problem.solutions[0].text} == {"a\ufffd"}
    assert json.loads(problem.row.encode())["a\ufffd"] == "😀"


def test_any_parquet_type_gives_valid_json(load):
    table = pa.table(
        {
            "problem": pa.array(["Q"]).dictionary_encode(),
            "answer": pa.array([0.1], pa.float32()),
            "nested": pa.array([{"x": [0.1]}], pa.struct({"x": pa.list_(pa.float32())})),
            "when": pa.array([1], pa.timestamp("ns")),
            "day": [datetime.date(2024, 1, 2)],
            "span": [datetime.timedelta(seconds=1)],
            "price": [Decimal("1.50")],
            "blob": [b"\xff"],
            "odd": [[float("nan"), float("inf")]],
            "map": pa.array([[(1, "a")]], pa.map_(pa.int8(), pa.string())),
            "key": pa.array([uuid.UUID(int=1).bytes], pa.uuid()),
        }
    )
    [problem] = load(parquet(table), "p.parquet")
    row = json.loads(problem.row, parse_constant=pytest.fail)
    assert problem.gold == "0.1"
    assert (row["nested"], row["day"], row["price"]) == ({"x": [0.1]}, "2024-01-02", 1.5)
    assert (row["blob"], row["odd"], row["map"]) == ("/w==", [None, None], [[1, "a"]])
