"""Made-up rows in the layouts of published sets."""

import json
import re
from collections import Counter

import pytest

from rollout.config.problems import ProblemsConfig
from rollout.core.messages import Message
from rollout.errors import UsageError
from rollout.problems import read_problems

XY = "Q\n\nA. x\nB. y"
XYZ = f"{XY}\nC. z"
CHAT = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": r"\boxed{4}"}]
SHAREGPT = [{"from": "human", "value": "Box it. Q"}, {"from": "gpt", "value": r"\boxed{4}"}]
LABELLED = [{"label": "A", "text": "x"}, {"label": "B", "text": "y"}]
GPQA = {"Correct Answer": "x", "Incorrect Answer 1": "y", "Incorrect Answer 2": "z\n"}

LAYOUTS = {
    "SVAMP": ({"Body": "B", "Question": "Q", "Equation": "2 + 2", "Answer": 4.0}, "B\n\nQ", "4"),
    "SVAMP, joined": ({"Body": "B", "Question": "B Q", "question_concat": "B Q"}, "B Q", None),
    "ASDiv": ({"body": "B", "question": "Q", "answer": "1,200 (apples)"}, "B\n\nQ", "1200"),
    "TabMWP": ({"question": "Q", "table": "a | 1", "table_title": "T"}, "T\n\na | 1\n\nQ", None),
    "table of lists": ({"question": "Q", "table": [["a", 1], ["b", 2]]}, "a | 1\nb | 2\n\nQ", None),
    "AGIEval": (
        {
            "passage": "P",
            "question": "Q",
            "options": ["(A)x", "(B)y"],
            "label": "B",
            "answer": None,
        },
        f"P\n\n{XY}",
        "B",
    ),
    "AGIEval cloze": ({"question": "Q", "options": None, "label": None, "answer": "4"}, "Q", "4"),
    "Gaokao": ({"question": "Q", "options": ["x", "y", "z"], "label": ["C", "A"]}, XYZ, "A, C"),
    "JEEBench": ({"question": "Q", "choices": ["x", "y", "z"], "gold": "AC"}, XYZ, "A, C"),
    "AIME": ({"problem": "Q", "question": "Q ", "answer": "025", "gt": "025"}, "Q", "025"),
    "NuminaMath": ({"problem": "Q", "solution": r"So \boxed{4}", "messages": CHAT}, "Q", "4"),
    "NuminaMath 1.5": ({"problem": "Q", "solution": r"\boxed{1}", "answer": "notfound"}, "Q", None),
    "OpenR1": ({"problem": "Q", "answer": "4", "generations": ["g"], "messages": CHAT}, "Q", "4"),
    "OpenThoughts": (
        {"problem": "Q", "system": "S", "conversations": SHAREGPT, "correct": True},
        "Q",
        None,
    ),
    "ARC": ({"question": {"stem": "Q", "choices": LABELLED}, "answerKey": "B"}, XY, "B"),
    "OpenBookQA": ({"question_stem": "Q", "choices": LABELLED, "answerKey": "A"}, XY, "A"),
    "BBH": ({"input": "Q", "target": "(B)"}, "Q", "(B)"),
    "AQuA": ({"question": "Q", "options": ["A)x", "B)y"], "correct": "B"}, XY, "B"),
    "MathQA": ({"Problem": "Q", "options": "a ) x , b ) y , c ) z", "correct": "c"}, XYZ, "C"),
    "SAT": ({"question": "Q", "options": "A. x B. y", "Answer": "B. y"}, XY, "B"),
    "MMLU-Pro": (
        {"question": "Q", "options": ["x", "y"], "answer": "B", "answer_index": 1},
        XY,
        "B",
    ),
    "MedMCQA": ({"question": "Q", "opa": "x", "opb": "y", "cop": 0}, XY, "A"),
    "RACE": ({"article": "P", "question": "Q", "options": ["x", "y"]}, f"P\n\n{XY}", None),
    "LogiQA": ({"context": "P", "query": "Q", "options": ["x", "y"]}, f"P\n\n{XY}", None),
    "HellaSwag": ({"ctx": "Q", "ctx_a": "Q", "endings": ["x", "y"], "label": "0"}, XY, "A"),
    "WinoGrande": ({"sentence": "Q", "option1": "x", "option2": "y", "answer": "2"}, XY, "B"),
    "Alpaca": ({"instruction": "Q", "input": "I", "output": "O"}, "Q\n\nI", None),
    "MGSM": ({"question": "Q", "answer": None, "answer_number": 4}, "Q", "4"),
    "TheoremQA": ({"Question": "Q", "Answer": [5, 5], "Answer_type": "list of int"}, "Q", "[5, 5]"),
    "ProcessBench": ({"problem": "Q", "steps": ["a"], "label": -1}, "Q", None),
}


@pytest.mark.parametrize(("row", "text", "gold"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_published_layout_needs_no_settings(load, row, text, gold):
    [problem] = load([row])
    assert (problem.text, problem.gold, problem.messages) == (text, gold, None)


def test_sharegpt(load):
    [problem] = load([{"system": "S", "conversations": SHAREGPT}])
    assert problem.messages == (Message("system", "S"), Message("user", "Box it. Q"))
    assert problem.gold is None


@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows: {"canary": "c", "description": "d", "examples": rows},
        lambda rows: {f"p{number}": row for number, row in enumerate(rows)},
        lambda rows: {key: {str(n): row[key] for n, row in enumerate(rows)} for key in rows[0]},
    ],
)
def test_rows_inside_one_object(load, wrap):
    rows = [{"input": "Q", "target": "1"}, {"input": "R", "target": "2"}]
    assert load(json.dumps(wrap(rows), indent=1), "p.json") == load(rows)


def test_a_passage_beside_its_questions(load):
    problems = load([{"passage": "P", "questions": [{"question": "Q"}, {"question": "R"}]}])
    assert [problem.text for problem in problems] == ["P\n\nQ", "P\n\nR"]
    with pytest.raises(UsageError, match='row 1 of "questions": the column "text"'):
        load([{"text": "P", "questions": [{"question": "Q"}]}])
    assert load([{"input": "Q", "choices": LABELLED}])[0].text == XY
    with pytest.raises(UsageError, match=r"several lists of problems \(train, test\)"):
        load([{"train": [{"question": "Q"}], "test": [{"question": "R"}]}])


def test_options_kept_apart_are_shuffled_by_the_seed(save):
    rows = [{"Question": f"Q{number}", **GPQA} for number in range(300)]

    def read(rows, seed):
        return list(read_problems(ProblemsConfig(path=save(rows)), seed))

    problems = read(rows, 0)
    for problem in problems:
        options = dict(re.findall(r"(?m)^([A-C])\. (\w)$", problem.text))
        assert (sorted(options.values()), options[problem.gold]) == (["x", "y", "z"], "x")
    assert min(Counter(problem.gold for problem in problems)[letter] for letter in "ABC") > 70
    assert read(rows[::-1], 0) == problems[::-1]
    assert [p.gold for p in read(rows, 1)] != [p.gold for p in problems]
    assert (read(rows, None)[0].text, read(rows, None)[0].gold) == ("Q0", "x")


def numbered(*golds, choices=("x", "y", "z")):
    return [{"question": f"Q{n}", "choices": choices, "answer": g} for n, g in enumerate(golds)]


@pytest.mark.parametrize(
    ("rows", "letters"),
    [
        (numbered(1, 2, 0), "BCA"),
        (numbered(1, 2, 3), "ABC"),
        (numbered(2, choices=["2", "4", "6"]) + numbered(0), "CA"),
        (numbered(2, 6, choices=["2", "4", "6"]), "AC"),
        (numbered(2, choices=["2", "4", "6"]) + numbered("y"), "AB"),
        (numbered("A", choices=["B", "A"]) + numbered("C"), "AC"),
    ],
)
def test_the_whole_file_decides_how_options_are_numbered(load, rows, letters):
    assert "".join(problem.gold for problem in load(rows)) == letters
    assert load(rows, limit=1)[0].gold == letters[0]


def test_each_file_has_its_own_numbering(save, tmp_path):
    save(numbered(1, 0), "set/a.jsonl")
    save(numbered(1, 3), "set/b.jsonl")
    problems = read_problems(ProblemsConfig(path=str(tmp_path / "set")), 0)
    assert [problem.gold for problem in problems] == list("BAAC")


@pytest.mark.parametrize("golds", [(0, 3), (1, 2)])
def test_a_numbering_that_the_file_does_not_settle(load, golds):
    with pytest.raises(UsageError, match=r"line 1: .*problems\.choice_gold"):
        load(numbered(*golds))


@pytest.mark.parametrize(
    ("solution", "gold"),
    [
        (r"So $x = \boxed{5}$ or $x = \boxed{-4}$.", "5, -4"),
        (r"It is \boxed{9}. The roots are $\boxed{1}$, $\boxed{2}$, and $\boxed{3}$.", "1, 2, 3"),
        (r"$\boxed{1\frac{1}{2}}$ or $\boxed{\frac32}$ or $\boxed{1.5}$", "1.5"),
        (r"First $a = \boxed{2}$, and so $b = \boxed{4}$.", "4"),
        (r"$\boxed{\pi}$, or about $\boxed{3.14}$", "3.14"),
    ],
)
def test_several_boxes(load, solution, gold):
    assert load([{"problem": "Q", "solution": solution}])[0].gold == gold


@pytest.mark.parametrize("cell", ["proof", "Proof.", "N/A", "See solution", "略", ["proof"]])
def test_a_placeholder_is_no_gold(load, cell):
    assert load([{"problem": "Q", "answer": cell}])[0].gold is None


def test_an_option_may_read_like_a_placeholder(load):
    assert load(numbered("proof", choices=["claim", "proof"]))[0].gold == "B"


@pytest.mark.parametrize(
    ("kind", "gold"), [("first", "1"), ("ordered", "[1, 234]"), ("unordered", "1, 234")]
)
def test_a_list_of_golds_is_read_as_the_setting_says(load, kind, gold):
    rows = [{"problem": "Q", "answer": [1, 234]}]
    with pytest.raises(UsageError, match=r"problems\.list_gold"):
        load(rows)
    assert load(rows, list_gold=kind)[0].gold == gold


def test_the_collected_layouts(data):
    for line in (data / "layouts/expected.jsonl").read_text().splitlines():
        case = json.loads(line)
        first, *_ = read_problems(ProblemsConfig(path=str(data / "layouts" / case["file"])), 0)
        assert all(text in first.text for text in case["holds"]), case
        assert re.fullmatch(case["gold"], first.gold) if case["gold"] else first.gold is None, case


def test_the_published_sets_are_read_whole(data):
    files = sorted((data / "sets").glob("*.jsonl"))
    assert len(files) == 9
    for file in files:
        problems = list(read_problems(ProblemsConfig(path=str(file)), 0))
        assert len(problems) == len(file.read_text().splitlines())
        for problem in problems:
            row = json.loads(problem.row)
            assert problem.gold and row.get("Body", "").strip() in problem.text
            if "options" in row or "choices" in row:
                assert re.search(r"\nA\. .*\nB\. .*\nC\. .*\nD\. ", problem.text, re.DOTALL)
                assert re.fullmatch("[A-E](, [A-E])*", problem.gold)
