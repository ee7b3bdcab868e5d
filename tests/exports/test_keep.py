import json

import datasets
import pytest

import rollout
from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.errors import UsageError
from rollout.store.schema import Record
from rollout_jobs.cli import main
from tests.support.exports import exported, said
from tests.support.reports import stored


def run_of(path, *rows):
    def record(number, row):
        asked = {"prompt": (Message("user", f"Solve {number}."),)}
        samples = [said(0, "7", True, score=0.75, **asked), said(1, "8", False, score=0.5, **asked)]
        return Record(Problem(f"p{number}", f"Problem {number}", "7", json.dumps(row)), samples)

    return stored(path, [record(*each) for each in enumerate(rows)])


@pytest.mark.parametrize("encoding", ["parquet", "jsonl"])
def test_the_users_columns_and_the_runs_reach_the_dataset(tmp_path, encoding):
    first = {"topic": "sums", "meta": {"level": 3}, "tags": ["a"]}
    run = run_of(tmp_path / "run", first, {"meta": {"level": 4}, "tags": []})
    command = ["export", run.path, "--format=sft", f"--to={tmp_path}/out", "--validation=0"]
    kept = ["--keep", "topic", "meta.level", "tags", "--keep", "score", "pass_rate", "sample_id"]
    assert main([*command, *kept, f"--encoding={encoding}"]) == 0
    data = datasets.load_dataset(str(tmp_path / "out"), cache_dir=tmp_path / "cache")["train"]
    assert data.remove_columns(["prompt", "completion", "problem_id"]).to_dict() == {
        "topic": ["sums", None],
        "meta.level": [3, 4],
        "tags": [["a"], []],
        "score": [0.75, 0.75],
        "pass_rate": [0.5, 0.5],
        "sample_id": ["0", "0"],
    }


@pytest.mark.parametrize(
    ("cells", "kept"),
    [
        ([None, 1], [None, 1]),
        ([1, 2.5], [1.0, 2.5]),
        ([{"a": 1}, {"b": "x"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        (["one", 2], ["one", "2"]),
        ([[1], "two"], ["[1]", "two"]),
        ([True, 2], ["true", "2"]),
        ([{}, {}], ["{}", "{}"]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([2**70, 1], [str(2**70), "1"]),
        ([0.5, True, 0.5, True], ["0.5", "true", "0.5", "true"]),
        ([["a"], "bc", ["a"], "bc"], ['["a"]', "bc", '["a"]', "bc"]),
    ],
)
def test_a_column_that_changes_between_rows_loses_no_value(tmp_path, cells, kept):
    run = run_of(tmp_path / "run", *({"cell": cell} for cell in cells))
    assert [
        row["cell"] for row in exported(run, tmp_path / "out", "sft", keep=("cell",))[0]
    ] == kept


def test_a_pair_has_each_replys_value_and_an_owner_settles_a_name(tmp_path):
    run = run_of(tmp_path / "run", {"score": "mine", "label": "x"})
    keep = ("rollout.score", "input.score", "input.label", "gold")
    [row], _ = exported(run, tmp_path / "out", "preference", keep=keep)
    assert dict(list(row.items())[4:]) == {
        "chosen_rollout_score": 0.75,
        "rejected_rollout_score": 0.5,
        "input_score": "mine",
        "input_label": "x",
        "gold": "7",
    }


@pytest.mark.parametrize(
    ("format", "name", "message"),
    [
        ("sft", "topik", 'unknown column "topik"; did you mean "topic"'),
        ("sft", "answer", 'both the input and the run have "answer"; name "input.answer" or'),
        ("sft", "Weight", '"input.Weight" keeps it as "input_Weight"'),
        ("sft", "text", '"rollout.text" keeps it'),
        ("sft", "feedback", 'no row of the run has a value in "feedback"'),
        ("revision", "prompt_tokens", "does not describe a row of the revision format"),
        ("verl", "score", "does not describe a row of the verl format"),
    ],
)
def test_a_column_that_would_mislead_is_refused(tmp_path, format, name, message):
    run = run_of(tmp_path / "run", {"topic": "sums", "answer": "7", "Weight": "3 kg"})
    with pytest.raises(UsageError, match=message):
        exported(run, tmp_path / "out", format, keep=(name,))


def test_a_value_that_is_no_number_leaves_the_json_valid(tmp_path):
    run = stored(tmp_path / "run", [[said(0, "7", True, step_scores=(0.5, float("nan")))]])
    rollout.export(run, format="sft", to=tmp_path / "out.jsonl", keep="step_scores")
    assert '"step_scores": [0.5, null]' in (tmp_path / "out.jsonl").read_text()
