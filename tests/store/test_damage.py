"""Lost and damaged files of a run: each is noticed, and its cure gives the undisturbed rows."""

import json
import random
import shutil

import pyarrow.parquet as pq
import pytest

import rollout
from rollout.core.generation import Completion
from rollout.errors import DamagedFile, UsageError
from rollout.store.folder import Folder
from rollout.store.journal import Entry, Journal
from rollout.store.shards import read_shard, read_summary
from rollout_jobs.cli import main
from tests.support.faults import DAMAGES, FaultyStorage
from tests.support.local import SIMULATED, execute, prepared, rows, simulate

N, WHOLE = "strategy.n=2", "problems.limit=6"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Three shards, of two problems each."""
    folder = tmp_path_factory.mktemp("whole")
    for limit in (2, 4, 6):
        run = simulate(folder, N, f"problems.limit={limit}")
    return run


@pytest.fixture
def run(whole, tmp_path):
    return rollout.open(shutil.copytree(whole.path, tmp_path / "run"))


def shard(tmp_path, number):
    return tmp_path / f"run/samples/part-{number:06d}.parquet"


@pytest.mark.parametrize("lost", [[0], [1], [2], [0, 1, 2]])
def test_a_run_that_lost_a_shard_is_incomplete_until_it_is_resumed(run, whole, tmp_path, lost):
    for number in lost:
        shard(tmp_path, number).unlink()
    status = run.status()
    assert (status.state, status.problems_total) == ("incomplete", 6)
    assert status.incomplete.startswith(f"{2 * len(lost)} problems are in no shard")
    resumed = simulate(run.path, N, WHOLE)
    assert (resumed.status().state, rows(resumed)) == ("complete", rows(whole))


def test_a_shard_that_is_put_back_after_a_resume_is_not_counted_twice(run, whole, tmp_path):
    shard(tmp_path, 1).rename(tmp_path / "aside")
    simulate(run.path, N, WHOLE)
    (tmp_path / "aside").rename(shard(tmp_path, 1))
    for use in (run.status, lambda: simulate(run.path, N, WHOLE)):
        with pytest.raises(DamagedFile, match=r"part-000003\.parquet repeats problems"):
            use()
    shard(tmp_path, 3).unlink()
    assert (simulate(run.path, N, WHOLE).status().state, rows(run)) == ("complete", rows(whole))


def test_a_lower_limit_hides_no_lost_shard(run, tmp_path):
    simulate(run.path, N, "problems.limit=2")
    assert run.status().state == "complete"
    shard(tmp_path, 2).unlink()
    assert simulate(run.path, N, "problems.limit=2").status().state == "incomplete"


def test_one_partition_of_one_is_the_whole_run(run):
    status = simulate(run.path, N, WHOLE, "problems.partition=0/1").status()
    assert (status.state, status.problems_total) == ("complete", 6)


def test_a_run_of_format_1_that_lost_a_shard_is_incomplete(tmp_path):
    shutil.copytree("tests/store/runs/format-1", tmp_path / "run")
    shard(tmp_path, 0).unlink()
    assert rollout.open(tmp_path / "run").status().state == "incomplete"


def test_status_report_and_export_say_that_a_shard_is_lost(run, tmp_path, capsys):
    shard(tmp_path, 1).unlink()
    export = ["export", run.path, "--format", "unpaired", "--to", str(tmp_path / "set")]
    for command in (["status", run.path], ["report", run.path], export):
        assert main(command) == 0
        assert "incomplete" in "".join(capsys.readouterr()), command
    assert '"incomplete"' in (tmp_path / "set/README.md").read_text()


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_shard_is_named_and_its_cure_works(run, whole, tmp_path, damage):
    file = shard(tmp_path, 1)
    file.write_bytes(DAMAGES[damage](file.read_bytes(), random.Random(0)))
    with pytest.raises(DamagedFile, match=rf"{file} is damaged.*delete the file and run"):
        run.table()
    file.unlink()
    resumed = simulate(run.path, N, WHOLE)
    assert (resumed.status().state, rows(resumed)) == ("complete", rows(whole))


def test_no_flipped_bit_of_a_shard_changes_what_is_read(run, tmp_path):
    file, rng = shard(tmp_path, 0), random.Random(0)
    data, table, summary = file.read_bytes(), run.table()[:4], read_summary(run.folder, 0)
    noticed = 0
    for place in rng.sample(range(len(data)), 300):
        flipped = bytearray(data)
        flipped[place] ^= 1 << rng.randrange(8)
        file.write_bytes(flipped)
        try:
            assert read_shard(run.folder, 0, None) == table, place
            assert read_summary(run.folder, 0) == summary, place
        except DamagedFile:
            noticed += 1
    assert noticed > 250


def test_other_readers_can_verify_a_shard(run, tmp_path):
    file = shard(tmp_path, 0)
    column = pq.read_metadata(file).row_group(0).column(2)
    data = bytearray(file.read_bytes())
    data[column.data_page_offset - 1] ^= 1
    file.write_bytes(data)
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(file, page_checksum_verification=True)


def test_a_failed_read_is_not_taken_for_damage(run, whole):
    FaultyStorage(run.folder, lambda operation: "refused" if operation == "open" else None)
    assert rows(run) == rows(whole)


def test_on_s3_only_a_damaged_shard_is_downloaded_whole(s3_url, monkeypatch):
    run, downloads = simulate(s3_url, N, WHOLE), []
    name, read = "samples/part-000000.parquet", run.folder.read
    monkeypatch.setattr(run.folder, "read", lambda name: downloads.append(name) or read(name))
    assert run.table(["correct"]).num_rows == 12 and downloads == []
    run.folder.put(name, b"")
    with pytest.raises(DamagedFile, match=name):
        run.table()


def test_reuse_of_a_damaged_shard_stops_the_run_and_names_it(run, tmp_path):
    job = prepared(tmp_path / "new", *SIMULATED, N, WHOLE, f"reuse={run.path}")
    shard(tmp_path, 1).write_bytes(b"")
    assert "part-000001.parquet is damaged" in execute(job)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_attempt_is_named_and_its_cure_works(run, whole, tmp_path, damage):
    for file in list((tmp_path / "run/attempts").iterdir()):
        file.write_bytes(DAMAGES[damage](file.read_bytes(), random.Random(0)))
        for use in (run.status, lambda: simulate(run.path, N, WHOLE)):
            with pytest.raises(DamagedFile, match=rf"{file} is damaged.*Delete it, and run"):
                use()
        file.unlink()
        resumed = simulate(run.path, N, WHOLE)
        assert (resumed.status().state, rows(resumed)) == ("complete", rows(whole))


def test_a_changed_digit_of_an_attempt_is_noticed(run, tmp_path):
    file = next((tmp_path / "run/attempts").iterdir())
    file.write_text(json.dumps(json.loads(file.read_text()) | {"problems": 1}))
    with pytest.raises(DamagedFile, match="checksum"):
        run.status()


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_segment_is_skipped_and_removed(tmp_path, damage, caplog):
    folder, result = Folder(str(tmp_path)), Completion("A long reply. " * 9, "stop", 1, 2)
    Journal(folder).append([Entry("lost", "key", result)])
    [file] = (tmp_path / "journal").iterdir()
    file.write_bytes(DAMAGES[damage](file.read_bytes(), random.Random(0)))
    Journal(folder).append([Entry("kept", "key", result)])
    journal = Journal(folder)
    assert journal.load(lambda problem_id: True) == {"kept": {"key": result}}
    assert f"{file} is damaged and is skipped" in caplog.text
    journal.sweep(committed=(), failed=())
    assert not file.exists()


def test_a_damaged_list_of_failures_is_skipped(run, tmp_path, caplog):
    (tmp_path / "run/errors").mkdir(exist_ok=True)
    (tmp_path / "run/errors/1-a.jsonl").write_text('{"problem_id": "arithm')
    assert run.failures() == []
    assert "1-a.jsonl is damaged" in caplog.text
    simulate(run.path, N, WHOLE)
    assert list((tmp_path / "run/errors").iterdir()) == []


@pytest.mark.parametrize("damage", ["truncated", "flipped", "empty"])
@pytest.mark.parametrize("pattern", ["*.json", "*.problems.gz"])
def test_damaged_files_for_resuming_are_named_and_cured(tmp_path, pattern, damage):
    run = simulate(tmp_path, N, WHOLE)
    [file] = (tmp_path / "resume").glob(pattern)
    file.write_bytes(DAMAGES[damage](file.read_bytes(), random.Random(0)))
    with pytest.raises(UsageError, match=file.name):
        rollout.run(run.path)
    file.unlink()
    simulate(tmp_path, N, WHOLE)
    assert rollout.run(run.path).status().state == "complete"
