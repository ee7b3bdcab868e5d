import json
import resource

import datasets
import pytest

from rollout.base.locations import locate
from rollout.core.messages import Message
from rollout.errors import RunStopped, UsageError
from rollout.exports import destination
from rollout.exports.export import export
from rollout.exports.options import ExportOptions
from rollout.problems.rows import read_rows
from rollout.store.run import Run
from rollout.training.splits import find_splits
from rollout_jobs.cli import main
from tests.support.exports import ASKED, said
from tests.support.local import simulate
from tests.support.reports import stored, write_rows


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("run"), "problems.limit=60", "strategy.n=4")


@pytest.fixture(params=["disk", "moto", pytest.param("seaweed", marks=pytest.mark.slow)])
def place(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path / "place")
    return request.getfixturevalue({"moto": "s3_url", "seaweed": "seaweed_url"}[request.param])


def command(run, to, *options):
    return main(["export", run.path, "--format", "unpaired", "--to", str(to), *map(str, options)])


def files(url):
    filesystem, path = locate(url)
    return {
        name.removeprefix(f"{path}/"): filesystem.cat_file(name) for name in filesystem.find(path)
    }


@pytest.mark.parametrize("encoding", ["parquet", "jsonl"])
def test_a_folder_loads_by_its_name_and_is_split_by_problem(run, tmp_path, capsys, encoding):
    assert command(run, tmp_path / "out", "--encoding", encoding, "--validation", 0.3) == 0
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=tmp_path / "cache")
    train, validation = (set(loaded[split]["problem_id"]) for split in ("train", "validation"))
    assert train.isdisjoint(validation) and len(train | validation) == 60 and len(validation) > 8
    printed, card = capsys.readouterr().out, (tmp_path / "out/README.md").read_text()
    for line in (f"train: {len(loaded['train'])} rows from {len(train)} problems", "duplicate"):
        assert line in printed and line in card
    cost = f'"generated_tokens": {run.status().generated_tokens}'
    for part in ("model-labelled", "are simulated", '"generator.temperature": 0.7', cost):
        assert part in card


def test_a_file_takes_every_row_unless_a_split_is_asked_for(run, place):
    assert command(run, f"{place}/all.jsonl") == 0
    assert command(run, f"{place}/some.parquet", "--validation", 0.3) == 0
    assert set(files(place)) == {
        *("all.jsonl", "all.jsonl.md", "some.parquet", "some.validation.parquet", "some.parquet.md")
    }
    parts = [row.values for path in find_splits(f"{place}/some.parquet") for row in read_rows(path)]
    whole = [row.values for row in read_rows(f"{place}/all.jsonl")]
    assert sorted(parts, key=json.dumps) == sorted(whole, key=json.dumps)


def test_an_interrupted_export_leaves_nothing_and_spares_the_earlier_one(run, place, monkeypatch):
    def interrupted(*options):
        def records(self, columns):
            yield from list(whole(self, columns))[:40]
            raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Run, "records", records)
            assert command(run, place, "--validation", 0.3, *options) == 1

    whole = Run.records
    monkeypatch.setattr(destination, "_BATCH_BYTES", 1)
    interrupted()
    assert files(place) == {}
    assert command(run, place, "--validation", 0.3) == 0
    before = files(place)
    assert command(run, place) == 2
    interrupted("--overwrite")
    assert files(place) == before
    assert command(run, place, "--overwrite", "--encoding", "jsonl", "--validation", 0) == 0
    assert set(files(place)) == {"README.md", "train.jsonl"}


def test_a_full_disk_spares_the_earlier_export(run, tmp_path):
    assert command(run, tmp_path) == 0
    before, limits = files(str(tmp_path)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before["train.parquet"]) - 100, limits[1]))
    try:
        with pytest.raises(RunStopped, match="not written"):
            export(run, ExportOptions("unpaired", str(tmp_path), overwrite=True))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files(str(tmp_path)) == before


def test_an_export_that_died_before_its_last_file_is_refused_and_can_be_redone(run, tmp_path):
    assert command(run, tmp_path, "--validation", 0.3) == 0
    (tmp_path / "train.parquet").unlink()
    with pytest.raises(UsageError, match="was interrupted"):
        find_splits(str(tmp_path))
    with pytest.raises(FileNotFoundError):
        datasets.load_dataset(str(tmp_path), cache_dir=tmp_path / ".cache")
    assert command(run, tmp_path) == 0


@pytest.mark.parametrize("name", ["README.md", "train.jsonl", "validation.parquet"])
def test_the_users_own_files_are_never_replaced(run, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert command(run, tmp_path, "--overwrite") == 2
    assert files(str(tmp_path)) == {name: b"mine"}


def test_evaluation_problems_are_left_out(run, tmp_path, capsys):
    problems = [record.problem for record in run.records()]
    first = write_rows(tmp_path / "a.jsonl", [{"question": problems[0].text.upper()}])
    (tmp_path / "b.csv").write_text(f"problem;answer;solution\r\nSolve: {problems[1].text};1;2\r\n")
    assert command(run, tmp_path / "out.jsonl", "--exclude", first, tmp_path / "b.csv") == 0
    kept = {row.values["problem_id"] for row in read_rows(str(tmp_path / "out.jsonl"))}
    assert kept == {problem.id for problem in problems[2:]}
    printed = capsys.readouterr().out
    assert (
        "1 problem: is an evaluation problem" in printed
        and "1 problem: holds an evaluation" in printed
    )
    assert command(run, tmp_path / "none", "--exclude", run.path) == 2
    assert command(run, tmp_path / "none", "--exclude", tmp_path / "absent.jsonl") == 2


def test_each_excluded_problem_is_listed_with_what_it_matched(tmp_path, place):
    asked = "Name the seven largest moons of Saturn"
    chat = (Message("user", f"Hello. {asked}!"), Message("assistant", "No."), *ASKED)
    run = stored(tmp_path / "run", [[said(0, "a", True, prompt=chat)], [said(0, "b", True)]])
    test = write_rows(tmp_path / "test.jsonl", [{"question": "Why?"}, {"question": asked}])
    summary = export(run, ExportOptions("sft", place, validation=0, exclude=(str(test),)))
    assert summary.excluded_list == f"{place}/excluded.log" and summary.rows.total() == 1
    assert json.loads(files(place)["excluded.log"]) == {
        "run": "run",
        "problem_id": "p0",
        "reason": "holds an evaluation problem, or 13 of its words in a row",
        "evaluation_set": "test.jsonl",
        "evaluation_problem": 2,
        "text": f"Hello. {asked}!",
        "matched_text": asked,
        "shared_words": asked.lower(),
    }
    assert export(run, ExportOptions("sft", place, overwrite=True)).excluded_list is None
    assert "excluded.log" not in files(place)


def test_the_command_and_the_card_give_the_setting_that_keeps_rows_whole(run, tmp_path, capsys):
    assert command(run, tmp_path) == 0
    for text in (capsys.readouterr().out, (tmp_path / "README.md").read_text()):
        assert "TRL: KTOConfig(max_length=None)" in text
