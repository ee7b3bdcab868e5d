import re

import pytest

from rollout.config.problems import ProblemsConfig
from rollout.config.settings import read_overrides
from rollout.core.messages import Message
from rollout.errors import UsageError

ROW = {"Set Up": "S", "ask": "Q {{ meta.n }}", "meta": {"n": 2.0}, "answer": 7}


def test_a_template_builds_the_problem(load):
    [problem] = load([ROW], template="{{ set_up }}\n{{ask}} \\boxed{{answer}} {{ meta.n }}")
    assert (problem.text, problem.gold) == ("S\nQ {{ meta.n }} \\boxed{{answer}} 2", "7")


def test_options_follow_a_template_or_take_their_place_in_it(load):
    rows = [{"ask": "Q", "choices": ["x", "y"], "answer": "y"}]
    assert load(rows, template="{{ ask }}")[0].text == "Q\n\nA. x\nB. y"
    [problem] = load(rows, template="{{ choices }}\n{{ ask }}")
    assert (problem.text, problem.gold) == ("A. x\nB. y\nQ", "B")


def test_a_template_keeps_a_conversation_and_drops_its_answer(load):
    turns = [("system", "S"), ("user", "Q"), ("assistant", "7")]
    row = {"messages": [{"role": role, "content": text} for role, text in turns], "hint": "H"}
    [problem] = load([row], template="{{ messages }} {{ hint }}")
    assert problem.messages == (Message("system", "S"), Message("user", "Q H"))


@pytest.mark.parametrize(
    ("field", "columns", "settings"),
    [
        ("ANSWER", {"answer": 7}, {}),
        ("solution", {"answer": 7, "solution": "Seven."}, {}),
        ("meta", {"meta": {"y": 7}}, {"gold_column": "meta.y"}),
        ("working", {"answer": 7, "working": r"So \boxed{7}."}, {}),
        ("distractor1", {"correct_answer": "x", "distractor1": "y"}, {}),
    ],
)
def test_a_template_never_shows_the_gold(load, field, columns, settings):
    with pytest.raises(UsageError, match="would show the model the gold"):
        load([{"ask": "Q", **columns}], template=f"{{{{ ask }}}} {{{{ {field} }}}}", **settings)


def test_a_mistyped_template(load):
    with pytest.raises(UsageError, match=r'line 1: .*\{\{ aks \}\} names no column.*"ask"'):
        load([ROW], template="{{aks}}")
    with pytest.raises(UsageError, match="must name a column"):
        ProblemsConfig(template="{ask}")


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("hypothesis", "H"),
        ("readingPassage", "H"),
        ("passage_text_2", "H"),
        ("Hint", "H"),
        ("pre_text", ["H"]),
        ("report", "H" * 40),
    ],
)
def test_an_unused_part_stops_the_run_with_its_cure(load, column, cell):
    question = "See the report below."
    rows = [{"question": "Q", column: None}, {"question": question, column: cell}]
    with pytest.raises(UsageError, match=f'line 2: the column "{column}" looks like') as refusal:
        load(rows)
    texts = []
    for template in re.findall("problems.template='(.*?)'", str(refusal.value)):
        settings = read_overrides([f"problems.template={template}"])["problems"]
        texts.append(load(rows, **settings)[1].text)
    assert texts == [f"{''.join(cell)} {question}", question]


def test_prose_before_the_question_is_a_part_under_any_name(load):
    prose = "The red hut is north of the well, and the blue hut is south of it."
    with pytest.raises(UsageError, match='the column "vignette" looks like'):
        load([{"vignette": prose, "question": "Which is further north?"}])
    assert load([{"explanations": prose, "question": "Q", "remark": prose}])[0].text == "Q"


def test_a_picture_stops_the_run(load):
    with pytest.raises(UsageError, match="models get only text"):
        load([{"question": "Q", "image_1": {"path": "a.png"}}])


@pytest.mark.parametrize(
    "columns",
    [
        {"context_length": 4096, "table_id": "t1", "has_image": "no", "image": None},
        {"solution_text": "S", "input_ids": [1, 2], "text": "Q? A: 4", "hint": "NA"},
        {"inputs": ["a b"], "outputs": ["c"]},
        {"Pre-Revision Question": "old", "Explanation": "E", "question_type": "MCQ"},
    ],
)
def test_notes_on_a_problem_stop_nothing(load, columns):
    assert load([{"question": "Q?", **columns}])[0].text == "Q?"


@pytest.mark.parametrize(
    "row",
    [
        {"problem": "Add 2 and 2.", "context": r"Adding gives \boxed{4}."},
        {"text": "Question: Add 2 and 2.\nAnswer: 4"},
        {"content": "Add 2 and 2.\n#### 4"},
    ],
)
def test_a_column_that_is_found_by_default_never_shows_the_gold(load, row):
    with pytest.raises(UsageError, match="would show the model the gold"):
        load([row | {"answer": "4"}])
    assert load([row | {"answer": "5"}])[0].gold == "5"
