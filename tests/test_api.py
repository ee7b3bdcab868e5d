"""`rollout.export` and `rollout.report`."""

import json
from dataclasses import asdict
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import rollout
from rollout_jobs.cli import main
from tests.support.local import simulate


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return [simulate(folder / f"n{n}", "problems.limit=20", f"strategy.n={n}") for n in (8, 2)]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("given", [lambda run: run, lambda run: Path(run.path)])
def test_export_writes_what_the_command_writes_and_prints_nothing(runs, given, capfd):
    summary = rollout.export(
        given(runs[0]), format="sft", to=Path("ours"), per_problem=2, validation=0.3
    )
    assert capfd.readouterr() == ("", "")
    options = ["--format=sft", "--to=theirs", "--per-problem=2", "--validation=0.3"]
    assert main(["export", runs[0].path, *options]) == 0
    assert list(summary.files) == ["train", "validation"]
    for split, file in summary.files.items():
        assert pq.read_table(file) == pq.read_table(f"theirs/{split}.parquet")
        assert pq.read_table(file).num_rows == summary.rows[split] > 0


def test_an_earlier_export_is_replaced_only_on_request(runs):
    first = rollout.export(runs[0], format="sft", to="a.parquet")
    with pytest.raises(rollout.UsageError, match=r"^to: .* exists; add overwrite=True$"):
        rollout.export(runs[1], format="sft", to="a.parquet")
    second = rollout.export(runs[1], format="sft", to="a.parquet", overwrite=True)
    assert pq.read_table("a.parquet").num_rows == second.rows["train"] < first.rows["train"]


def test_a_run_or_one_path_serves_as_the_list_to_exclude(runs, tmp_path):
    few = simulate(tmp_path / "few", "problems.limit=3", "strategy.n=1")
    for to, exclude in {"a": few, "b": few.path, "c": [few]}.items():
        summary = rollout.export(runs[0], format="sft", to=to, exclude=exclude, ngram=0)
        assert summary.evaluation_problems == 3


def test_report_gives_the_commands_figures_and_prints_nothing(runs, capfd):
    report = rollout.report(runs[0], Path(runs[1].path), n=[3], svg=Path("plot.svg"))
    assert capfd.readouterr() == ("", "")
    assert report.html == f"{runs[0].path}/report.html"
    page = Path(report.html).read_text()
    assert "<svg" in Path(report.svg).read_text()
    assert main(["report", runs[0].path, runs[1].path, "--n=3", "--json", "--html=b.html"]) == 0
    assert json.loads(capfd.readouterr().out) == json.loads(json.dumps(asdict(report.figures)))
    assert Path("b.html").read_text() == page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "stf"}, '^format: unknown value "stf"; did you mean "sft"'),
        ({"per_problems": 2}, 'did you mean "per_problem"'),
        ({"per_problem": -1}, "^per_problem: must be at least 0"),
        ({"per_problem": 1.5}, "^per_problem: expected a whole number"),
        ({"tau": 1}, "^tau: the sft format has no use"),
        ({"to": "taken.jsonl"}, "^to: .* is not an export's"),
        ({"to": "a.jsonl", "encoding": "parquet"}, '^encoding="parquet" does not fit'),
    ],
)
def test_export_names_a_bad_keyword_as_a_keyword(runs, options, message):
    Path("taken.jsonl").write_text("mine")
    with pytest.raises(rollout.UsageError, match=message):
        rollout.export(runs[0], **{"format": "sft", "to": "data", **options})
    assert Path("taken.jsonl").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"html": "notes.txt"}, '^html: "notes.txt" does not end in .html'),
        ({"inference_ratio": 2}, '^inference_ratio: needs larger="RUN"'),
        ({"n": 0}, "^n: must be at least 1"),
        ({"method": "vote"}, 'did you mean "methods"'),
    ],
)
def test_report_names_a_bad_keyword_as_a_keyword(runs, options, message):
    with pytest.raises(rollout.UsageError, match=message):
        rollout.report(runs[0], **options)


def test_the_command_names_flags_after_a_call_from_python_failed(runs, capsys):
    with pytest.raises(rollout.UsageError, match="at least one run"):
        rollout.report()
    assert main(["export", runs[0].path, "--format=sft", "--to=data", "--per-problem=-1"]) == 2
    assert "--per-problem: must be at least 0" in capsys.readouterr().err
