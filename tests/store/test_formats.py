"""Runs that other releases stored: each opens whole, exports, resumes and serves `reuse`."""

import json
import shutil
from dataclasses import fields

import datasets
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rollout
from rollout.config.fingerprint import fingerprint
from rollout.core.generation import Completion
from rollout.core.scoring import Scores
from rollout.errors import UsageError
from rollout.loading.load import restore
from rollout.runs.prepare import prepare, read_run
from rollout.store import format_1, journal, manifest
from rollout.store.folder import Folder
from rollout.store.manifest import FORMAT_VERSION
from rollout.store.schema import SCHEMA
from rollout.strategies import STRATEGIES
from tests.store.write_fixture import RUNS
from tests.support.exports import exported
from tests.support.local import VARIES, execute, rows, simulate

STORED = sorted(path.name for path in RUNS.iterdir())
KILLED = (
    *("strategy.name=beam", "strategy.n=4", "verifier.engine=simulated", "problems.limit=24"),
    *("problems.min_operations=6", "problems.max_operations=10"),
)


def copied(name, tmp_path):
    return shutil.copytree(RUNS / name, tmp_path / name)


def resume(path, *overrides):
    assert execute(prepare(read_run([str(path), *overrides]))) is None
    return rollout.open(path)


def test_every_format_has_a_stored_run():
    versions = {rollout.open(RUNS / name).manifest.format_version for name in STORED}
    assert versions == set(range(1, FORMAT_VERSION + 1)), "run tests.store.write_fixture"


def test_a_new_run_records_its_format(tmp_path):
    simulate(tmp_path, "problems.limit=1")
    assert json.loads((tmp_path / "run.json").read_text())["format_version"] == FORMAT_VERSION


@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_opens_whole_and_exports(name, tmp_path):
    run, stored = rollout.open(RUNS / name), pq.read_table(RUNS / name / "samples")
    table, status = run.table(), run.status()
    assert table.schema == SCHEMA
    for row, in_file in zip(table.to_pylist(), stored.to_pylist(), strict=True):
        if added := in_file.pop("added", None):
            assert row["steps"][-1] == added["steps"][-1] in row["reasoning"] + row["text"]
            assert row["token_ids"][-len(added["token_ids"]) :] == added["token_ids"]
            assert len(row["logprobs"]) == row["length_tokens"]
            in_file = {name: value for name, value in in_file.items() if value is not None}
        assert {name: row[name] for name in in_file} == in_file
    for column in set(SCHEMA.names) - set(stored.column_names):
        assert run.table([column])[column].null_count == len(stored)
    assert sum(len(samples) for _, samples in run.records()) == len(stored)
    assert status.problems_done == len(set(stored["problem_id"].to_pylist()))
    assert status.generated_tokens == sum(stored["generated_tokens"].to_pylist())
    right = {row["text"] for row in stored.to_pylist() if row["correct"]}
    trained_on, _ = exported(run, tmp_path / "sft", "sft")
    assert trained_on
    for row in trained_on:
        reply = row["completion"]
        text = reply if isinstance(reply, str) else reply[0]["content"]
        assert any(solution in text for solution in right)


@pytest.mark.parametrize("name", STORED)
def test_no_later_key_changes_a_stored_fingerprint(name):
    """If this fails, a new key needs `added` or `operational`."""
    stored = rollout.open(RUNS / name).manifest
    del stored.fingerprint["grader.version"]
    assert fingerprint(restore(stored.config)) == stored.fingerprint


@pytest.mark.parametrize("name", [name for name in STRATEGIES if name != "quota"])  # It is newer.
def test_no_later_key_of_any_section_enters_the_fingerprint_of_format_1(name):
    """If this fails, a new key needs `added` or `operational`."""
    stored = json.loads((RUNS / "format-1/run.json").read_text())["config"]
    stored |= {"completer": stored["generator"], "teacher": stored["generator"]}
    had = {"name": name, "n": 8, "select": "auto"} | format_1._STRATEGY_DEFAULTS.get(name, {})
    stored["strategy"] = had
    keys = fingerprint(restore(manifest.with_added_keys(stored))).keys()
    from_policy = {"strategy.probe", "strategy.edges", "strategy.choices"}
    assert keys - fingerprint(stored).keys() <= from_policy


@pytest.mark.parametrize("from_folder", [True, False])
def test_a_killed_run_resumes_from_its_journal_to_the_rows_of_a_whole_one(tmp_path, from_folder):
    path, whole = copied("format-1-killed", tmp_path), rollout.open(RUNS / "format-1-whole")
    before = rollout.open(path).status()
    replay = journal.Journal(Folder(str(path))).load(lambda _: True)
    for problem_id in rollout.open(path).table(["problem_id"])["problem_id"].to_pylist():
        replay.pop(problem_id, None)
    results = [result for problem in replay.values() for result in problem.values()]
    journalled = sum(r.generated_tokens for r in results if isinstance(r, Completion))
    assert journalled > 0

    if from_folder:
        run = resume(path, "generator.simulation.token_seconds=0")
    else:
        run = simulate(path, *KILLED)
    assert rows(run) == rows(whole)
    status = run.status()
    assert (status.state, status.problems_done) == ("complete", 24)
    left = whole.status().generated_tokens - before.generated_tokens
    assert status.spent_tokens - before.spent_tokens == left - journalled


def test_a_run_that_two_releases_wrote_is_read_by_a_plain_glob(tmp_path):
    path = copied("format-1-shepherd", tmp_path)
    run, glob = resume(path, "problems.limit=20"), f"{path}/samples/*.parquet"
    schemas = [pq.read_schema(shard) for shard in sorted(path.glob("samples/*"))]
    assert len(schemas) > 1
    assert all(schema == schemas[0] for schema in schemas)
    assert run.manifest.format_version == 1
    assert len(duckdb.sql(f"select * from '{path}/**/*.parquet'").fetchall()) == 40
    loaded = datasets.load_dataset("parquet", data_files=glob, cache_dir=str(tmp_path / "cache"))
    assert loaded["train"]["text"] == run.table()["text"].to_pylist()


def test_a_column_that_a_run_lacks_is_null_and_stays_out_of_it(tmp_path):
    expected = rows(simulate(tmp_path / "whole", "problems.limit=4"), (*VARIES, "answer_rule"))
    simulate(tmp_path / "run", "problems.limit=2")
    for shard in (tmp_path / "run/samples").iterdir():
        footer = {b"rollout.tally": pq.read_metadata(shard).metadata[b"rollout.tally"]}
        table = pq.read_table(shard).drop_columns("answer_rule")
        pq.write_table(table.replace_schema_metadata(footer), shard)
    run = simulate(tmp_path / "run", "problems.limit=4")
    assert run.table(["answer_rule"]) == pa.table({"answer_rule": pa.nulls(32, pa.string())})
    assert rows(run, (*VARIES, "answer_rule")) == expected


def test_a_run_of_format_1_serves_reuse(tmp_path):
    old = rollout.open(RUNS / "format-1-best-of-n")
    settings = ("verifier.engine=simulated", "problems.limit=3", "strategy.n=2")
    status = simulate(tmp_path, *settings, f"reuse={old.path}").status()
    assert status.reused_tokens == status.generated_tokens == old.status().generated_tokens
    assert status.spent_tokens == 0
    assert not any(status.replica_requests.get("verifier", []))


def test_scores_by_the_judges_template_of_format_1_serve_reuse(tmp_path):
    def scored(name, shown, *more):
        template = f"verifier.prompt_text=Is {{{{ solution }}}} right for {shown}?"
        settings = ("verifier.engine=simulated", "problems.limit=3", "strategy.n=2", template)
        status = simulate(tmp_path / name, *settings, *more).status()
        return any(status.replica_requests.get("verifier", []))

    assert scored("old", "{{ problem }}")
    assert not scored("new", "{{ conversation }}", f"reuse={tmp_path / 'old'}")
    assert scored("other", "all of {{ conversation }}", f"reuse={tmp_path / 'old'}")


def test_format_1_tells_a_users_setting_from_a_default(tmp_path):
    stored = rollout.open(RUNS / "format-1-killed").manifest
    assert set(stored.chosen) - {"grader.version"} == {
        *("generator.engine", "verifier.engine", "strategy.name", "strategy.n"),
        *("problems.min_operations", "problems.max_operations"),
    }
    with pytest.raises(UsageError, match=r"strategy\.n: was 4, now 8"):
        simulate(copied("format-1-killed", tmp_path), *KILLED[:1], *KILLED[2:])


def test_fields_that_this_release_does_not_know_are_passed_over(tmp_path):
    path = copied("format-1", tmp_path)
    expected = rollout.open(path).status(), rollout.open(path).failures()
    for file in (path / "run.json", *path.glob("attempts/*"), *path.glob("errors/*")):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"later": 1}))
    [shard] = path.glob("samples/*")
    tally = json.loads(pq.read_metadata(shard).metadata[b"rollout.tally"]) | {"later": 1}
    table = pq.read_table(shard)
    table = table.append_column("later", pa.nulls(len(table), pa.int64()))
    pq.write_table(table.replace_schema_metadata({"rollout.tally": json.dumps(tally)}), shard)
    run = rollout.open(path)
    assert (run.status(), run.failures()) == expected
    assert run.table() == rollout.open(RUNS / "format-1").table()


def test_the_journal_holds_every_field_of_a_result():
    assert {field.name for field in fields(Completion)} == set(journal._COMPLETION.names)
    assert {field.name for field in fields(Scores)} == set(journal._SCORES.names)


def test_a_newer_grader_does_not_lock_a_run_and_says_so(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(manifest.log, "warning", lambda text, *_: warnings.append(text))
    simulate(tmp_path, "problems.limit=2")
    simulate(tmp_path, "problems.limit=3")
    assert warnings == []
    monkeypatch.setattr(manifest, "GRADER_VERSION", manifest.GRADER_VERSION + 1)
    assert simulate(tmp_path, "problems.limit=4").status().problems_done == 4
    assert ["rollout grade RUN" in text for text in warnings] == [True]
