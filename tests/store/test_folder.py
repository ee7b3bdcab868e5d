"""One contract for every store, and the shard log on top of it."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import s3fs
from aiobotocore.client import AioBaseClient

from rollout.base import transfer
from rollout.base.locations import locate
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.errors import StorageError, UsageError
from rollout.store.folder import Folder
from rollout.store.schema import Record
from rollout.store.shards import ShardLog, read_shard, shard_name, shard_numbers
from tests.support.blobs import BlobStore
from tests.support.faults import FaultyStorage


@pytest.fixture
def blob_url(tmp_path):
    return f"{BlobStore.protocol}://{tmp_path.name}"


@pytest.fixture(
    params=["tmp_path", "s3_url", "blob_url", pytest.param("seaweed_url", marks=pytest.mark.slow)]
)
def url(request):
    return f"{request.getfixturevalue(request.param)}/run"


def records(*ids):
    return [Record(Problem(str(i), "text"), [Sample((0,)), Sample((1,))]) for i in ids]


def stored_ids(url):
    folder = Folder(url)
    shards = [read_shard(folder, number, ["problem_id"]) for number in shard_numbers(folder)]
    return [shard["problem_id"].to_pylist()[::2] for shard in shards if shard]


def test_create_is_exclusive(url):
    def create(writer):
        try:
            Folder(url).create("a/file", bytes([writer]) * 1000)
        except StorageError:
            return None
        return writer

    with ThreadPoolExecutor(4) as writers:
        [winner] = [w for w in writers.map(create, range(4)) if w is not None]
    assert Folder(url).read("a/file") == bytes([winner]) * 1000
    assert Folder(url).names("a", "") == ["a/file"]


def test_other_writers_files_are_seen_at_once(url):
    reader = Folder(url)
    assert (reader.names("a", ""), reader.read("a/file")) == ([], None)
    Folder(url).put("a/file", b"1")
    Folder(url).put("a/file", b"2")
    assert (reader.names("a", ""), reader.read("a/file")) == (["a/file"], b"2")
    reader.delete("a/file")
    reader.delete("a/file")
    assert reader.read("a/file") is None


def test_the_probe_leaves_nothing(url):
    Folder(url).check_writable()
    filesystem, path = locate(url.removesuffix("/run"))
    assert set(filesystem.find(path)) <= {path}  # SeaweedFS lists the emptied folder itself.


def test_a_write_that_fails_leaves_the_earlier_file(url):
    folder = Folder(url)
    with folder.writing("file") as file:
        file.write(b"whole")
    with pytest.raises(UsageError), folder.writing("file") as file:
        file.write(b"half")
        raise UsageError("stopped")
    del file
    gc.collect()
    assert folder.read("file") == b"whole"


@pytest.mark.parametrize("size", [0, 1, 64, 64 * 20 + 1])
def test_a_download_replaces_its_target(url, size, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "PART_BYTES", 64)
    data, target = random.Random(size).randbytes(size), tmp_path / "target"
    target.write_bytes(b"earlier")
    Folder(url).put("file", data)
    Folder(url).download("file", target)
    assert target.read_bytes() == data


def test_all_parts_of_an_upload_but_the_last_are_equal_as_r2_demands(s3_url, monkeypatch):
    sizes, call, part = [], AioBaseClient._make_api_call, 5 << 20

    def record(client, operation, given):
        if operation == "UploadPart":
            sizes.append(len(given["Body"]))
        return call(client, operation, given)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", record)
    monkeypatch.setattr(s3fs.S3FileSystem, "default_block_size", part)
    pieces = [random.Random(size).randbytes(size) for size in (part + 7, part + 900, 11)]
    with Folder(s3_url).writing("large") as file:
        for piece in pieces:
            file.write(piece)
    assert sizes == [part, part, 918]
    assert Folder(s3_url).read("large") == b"".join(pieces)


def test_racing_writers_commit_each_problem_once(url):
    def write(start):
        log = ShardLog(Folder(url))
        for first in range(start, 24, 4):
            log.append(records(*range(first, first + 4)))

    with ThreadPoolExecutor(3) as writers:
        list(writers.map(write, range(3)))
    shards = stored_ids(url)
    assert all(shards)
    assert sorted(int(i) for shard in shards for i in shard) == list(range(26))
    assert ShardLog(Folder(url)).tally.problems == 26


def test_a_writer_that_loses_the_race_drops_the_overlap(s3_url):
    folder, rival = Folder(s3_url), ShardLog(Folder(s3_url))
    moves = [lambda: rival.append(records(1, 2))]
    FaultyStorage(folder, lambda call: moves.pop() if call == "pipe_file" and moves else None)
    ShardLog(folder).append(records(2, 3))
    assert stored_ids(s3_url) == [["1", "2"], ["3"]]


@pytest.mark.parametrize("fault", ["reply lost", "refused"])
def test_a_failed_create_is_read_back(s3_url, fault):
    folder, faults = Folder(s3_url), [fault]
    FaultyStorage(folder, lambda call: faults.pop() if call == "pipe_file" and faults else None)
    log = ShardLog(folder)
    if fault == "refused":
        with pytest.raises(StorageError):
            log.append(records(1))
    log.append(records(1))
    assert (stored_ids(s3_url), log.tally.problems) == ([["1"]], 1)


def test_a_deleted_shard_is_done_again_at_the_end_of_the_log(tmp_path):
    log = ShardLog(Folder(str(tmp_path)))
    for problem in range(3):
        log.append(records(problem))
    (tmp_path / shard_name(1)).unlink()
    ShardLog(Folder(str(tmp_path))).append(records(0, 1, 2))
    assert stored_ids(str(tmp_path)) == [["0"], ["2"], ["1"]]


def test_a_store_that_ignores_exclusive_create_is_refused(s3_url, monkeypatch):
    folder = Folder(s3_url)
    put = folder._filesystem.pipe_file
    monkeypatch.setattr(folder._filesystem, "pipe_file", lambda path, data, **_: put(path, data))
    with pytest.raises(UsageError, match="ignores conditional writes"):
        folder.check_writable()


def test_a_missing_bucket_is_a_usage_error(s3_url):
    with pytest.raises(UsageError, match="cannot write to s3://nowhere/run"):
        Folder("s3://nowhere/run").check_writable()
