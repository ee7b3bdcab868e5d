from unittest.mock import Mock

import pytest

from rollout.errors import UsageError
from rollout.runs import default_grader, resolve
from tests.support.local import SIMULATED, prepared, rows, simulate
from tests.support.reports import write_rows
from tests.support.scripted import boxed, cut_off, solve

POEM = {"prompt": "Write a poem."}
CHAT = [
    {"role": "user", "content": "Hello."},
    {"role": "assistant", "content": "Hi."},
    {"role": "user", "content": "Go on."},
]


def given(tmp_path, *problems):
    return f"problems.path={write_rows(tmp_path / 'in.jsonl', problems)}"


@pytest.mark.parametrize("named", [(), ("grader.name=none",)])
@pytest.mark.parametrize(
    ("row", "sent"),
    [(POEM, [{"role": "user", "content": POEM["prompt"]}]), ({"messages": CHAT}, CHAT)],
)
def test_prompts_without_golds_go_as_written(tmp_path, caplog, named, row, sent):
    settings = (given(tmp_path, row), "strategy.n=1", *named)
    run = simulate(tmp_path / "run", *settings)
    [stored] = rows(run)
    assert stored["prompt"] == sent
    assert (stored["answer"], stored["verdict"], stored["correct"]) == (None, "no_gold", None)
    assert ("grader.name=none" in caplog.text) == (not named)
    assert prepared(tmp_path / "run", *SIMULATED, *settings).config.grader.name == "none"


@pytest.mark.parametrize(
    ("setting", "is_boxed"),
    [
        ("grader.name=math", True),
        ("strategy.select=vote", True),
        ("grader.name=tests.grading.class_graders:as_told", False),
    ],
)
def test_the_maths_prompt_must_be_asked_for(tmp_path, setting, is_boxed):
    config = prepared(tmp_path / "run", *SIMULATED, given(tmp_path, POEM), setting).config
    assert ("box" in config.prompts["solve"]) == is_boxed


@pytest.mark.parametrize("partition", ["0/2", "1/2"])
def test_one_gold_in_any_partition_keeps_maths(tmp_path, partition):
    path = given(tmp_path, POEM, {"prompt": "1 + 1?", "gold": "2"})
    job = prepared(tmp_path / "run", *SIMULATED, path, f"problems.partition={partition}")
    assert job.config.grader.name == "math"


def test_the_model_is_looked_up_once(tmp_path, monkeypatch):
    looking_up = Mock(wraps=resolve.resolve_generator)
    monkeypatch.setattr(resolve, "resolve_generator", looking_up)
    job = prepared(tmp_path / "run", *SIMULATED, given(tmp_path, POEM))
    assert (job.config.grader.name, looking_up.call_count) == ("none", 1)


def test_a_late_gold_is_not_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(default_grader, "LOOKAHEAD", 1)
    path = given(tmp_path, POEM, {"prompt": "1 + 1?", "gold": "2"})
    with pytest.raises(UsageError, match="has a gold answer, though the first"):
        prepared(tmp_path / "run", *SIMULATED, path)


@pytest.mark.parametrize("select", ["best", "auto"])
@pytest.mark.parametrize("grader", ["none", "math"])
def test_the_best_whole_prose_is_selected(grader, select):
    says = {"0": "Roses fade.", "1": "The sea sighs.", "2": cut_off("The wind"), "3": "Rain falls."}
    scores = {"Roses fade.": 0.2, "The sea sighs.": 0.8, "The wind": 0.9, "Rain falls.": 0.5}
    settings = (f"grader.name={grader}", f"strategy.select={select}", "strategy.n=4")
    assert solve(*settings, says=says, scores=scores).selected == ["1"]


def test_an_answer_still_beats_none():
    says, scores = {"0": "I give up.", "1": boxed(7)}, {"I give up.": 0.9, boxed(7): 0.1}
    assert solve("strategy.n=2", "strategy.select=best", says=says, scores=scores).selected == ["1"]
