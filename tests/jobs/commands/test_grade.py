import io
import json

import pytest

from rollout.config.grader import GraderConfig
from rollout.errors import UsageError
from rollout_jobs.commands.grade import print_graded


@pytest.fixture
def run(tmp_path, capfd):
    def run(rows, name="math", file="outputs.jsonl"):
        path = tmp_path / file
        text = rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)
        path.write_text(text)
        status = print_graded(str(path), GraderConfig(name))
        out, err = capfd.readouterr()
        return status, [json.loads(line) for line in out.splitlines()], err

    return run


def test_rows_come_back_whole_and_in_order(run):
    rows = [{"id": 0, "gold": "2", "output": r"\boxed{\sqrt{4}}", "tags": ["é"]}]
    rows += [{"id": n, "gold": 18.0, "output": f"#### {n}"} for n in range(1, 600)]
    status, graded, err = run(rows)
    added = {"answer": r"\sqrt{4}", "correct": True, "answer_rule": "box", "verdict": "correct"}
    assert (status, graded[0]) == (0, rows[0] | added)
    assert [row["id"] for row in graded] == list(range(600))
    assert [row["id"] for row in graded if row["correct"]] == [0, 18]
    assert err == "600 graded: 598 wrong, 2 correct; accuracy 0.3%\n"


def test_options_in_their_own_column_are_known(run):
    row = {"question": "Which?", "choices": ["12", "15"], "gold": "B"}
    _, graded, _ = run([row | {"output": f"#### {answer}"} for answer in (15, 12)])
    assert [row["correct"] for row in graded] == [True, False]


def test_rows_are_utf8_in_any_locale(tmp_path, monkeypatch):
    (path := tmp_path / "outputs.jsonl").write_text(json.dumps({"gold": "1", "output": "\u2212"}))
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    print_graded(str(path), GraderConfig())
    out.flush()
    assert json.loads(out.buffer.getvalue())["output"] == "\u2212"


def test_a_cut_off_output_has_no_answer(run):
    endings = [{}, {"finish_reason": "stop"}, {"finish_reason": "length"}, {"finished": False}]
    _, graded, _ = run([{"gold": "4", "output": "So Bo has 4 pens.", **end} for end in endings])
    assert [row["verdict"] for row in graded] == ["correct", "correct", "unanswered", "unanswered"]


def test_without_a_gold_nothing_is_labelled_even_on_a_second_pass(run):
    _, once, _ = run([{"output": "#### 4"}, {"gold": None, "output": None}])
    _, twice, err = run(once)
    assert [(row["answer"], row["correct"]) for row in twice] == [("4", None), (None, None)]
    assert err == "2 graded: 2 no_gold\n"


def test_a_spreadsheet_is_graded_like_jsonl(run):
    text = "\ufeffGold; Output ;Finished\r\n1/2;#### 0.5;TRUE\r\n4;So it is 4;FALSE\r\n"
    assert [row["correct"] for row in run(text, file="outputs.csv")[1]] == [True, None]


def test_a_row_that_cannot_be_judged_fails_alone(run):
    status, graded, err = run([{"gold": "N/A", "output": "#### 4"}, {"gold": 4, "output": 4}])
    assert status == 1
    assert [(row["verdict"], row["correct"]) for row in graded] == [
        ("error", None),
        ("correct", True),
    ]
    assert "outputs.jsonl, line 1: cannot read the gold answer 'N/A'" in err


def test_other_graders_see_the_row_and_the_problem(run):
    rows = [{"gold": 3, "output": "#### 3.4", "tolerance": size} for size in (0.5, 0.1)]
    _, graded, _ = run(rows, "tests.grading.user_graders:within_tolerance")
    assert [row["correct"] for row in graded] == [True, False]
    assert run([{"question": "1 2 3 4", "output": "1*2*3*4"}], "game24")[1][0]["correct"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"gold": "4", "response": "4"}, 'no column is named "output"'),
        ({"answer": "4", "output": "4"}, 'if "answer" holds it, rename'),
        ({"gold": "4", "output": ["4", "5"]}, "a row of its own"),
        ({"gold": "4", "output": "4", "finish_reason": "odd"}, 'unknown finish_reason "odd"'),
    ],
)
def test_a_bad_row_is_named_and_earlier_rows_are_kept(run, capfd, row, message):
    with pytest.raises(UsageError, match=f"line 2: .*{message}"):
        run([{"gold": "4", "output": "4"}, row])
    assert json.loads(capfd.readouterr().out)["correct"] is True


def test_an_empty_file_is_refused(run):
    with pytest.raises(UsageError, match="no rows"):
        run([])


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        ("1.500", r"is 1500 if the decimal mark is a comma, and 1\.500 if .*as JSONL$"),
        ("2-Jan", "looks rewritten by a spreadsheet"),
    ],
)
def test_a_doubtful_gold_gets_advice_that_this_command_can_follow(run, gold, message):
    with pytest.raises(UsageError, match=f"row 2: .*{message}"):
        run(f"gold;output\n{gold};#### 4\n", file="outputs.csv")


@pytest.mark.parametrize(
    "row",
    [
        *({"output": text} for text in (None, "", " \n", "$ERROR$", "Error: 429")),
        {"output": "I'm sorry, but I can't help with that."},
        {"output": "<think>Hm.</think>"},
        {"output": "#### 5", "error": "timed out"},
        {"output": "#### 4", "Error Message": "lost"},
        {"error": {"code": 500}},
        {"output": {"message": "no"}, "status_code": 429},
        {"output": "#### 5", "status": "FAILED"},
        *({"output": "#### 5", "finish_reason": why} for why in ("error", "content_filter")),
    ],
)
def test_an_errored_output_gets_no_label_and_is_not_in_the_accuracy(run, row):
    status, graded, err = run([{"gold": "4", "output": "#### 4"}, {"gold": "4", **row}])
    assert (status, graded[1]["verdict"], graded[1]["correct"]) == (0, "no_reply", None)
    assert err == "2 graded: 1 correct, 1 no_reply; accuracy 100.0%\n"


def test_an_error_column_that_says_none_changes_nothing(run):
    cells = (None, "", False, 0, "None", [], "NaN")
    _, graded, _ = run([{"gold": 4, "output": "#### 5", "error": c, "status": 200} for c in cells])
    assert [row["verdict"] for row in graded] == ["wrong"] * len(cells)


@pytest.mark.parametrize(
    "own",
    [
        {"answer": "mine", "correct": "yes"},
        {"Answer": "mine", "verdict": "wrong", "grading_error": "slow"},
        {"correct": None, "answer_rule": "mine"},
        {"answer": "mine", "rollout_answer": "also mine"},
    ],
)
def test_the_users_columns_are_kept_however_often_a_file_is_graded(run, own):
    rows = [{"gold": "4", "output": "#### 5"}, {"gold": "4", "output": "#### 5", **own}]
    _, once, _ = run(rows)
    assert once[1].items() >= rows[1].items() and len(once[1]) == len(rows[1]) + 4
    assert once[0].keys() - rows[0].keys() == once[1].keys() - rows[1].keys()
    assert run(once)[1] == once
    _, mended, err = run([row | {"gold": "5"} for row in once])
    assert mended[1].items() >= own.items() and mended[1].keys() == once[1].keys()
    assert "2 correct" in err


def test_our_columns_get_a_prefix_only_where_the_name_is_taken(run):
    _, [row], _ = run([{"gold": "4", "output": "#### 4", "correct": False}])
    assert (row["answer"], row["correct"], row["rollout_correct"]) == ("4", False, True)
    _, failed, _ = run([{"gold": "N/A", "output": "#### 4"}])
    assert "grading_error" not in run([failed[0] | {"gold": "4"}])[1][0]
