import gc
import io
import random
import subprocess
import sys
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollout.store.checksums import CheckedFile, encode
from tests.store.write_fixture import RUNS
from tests.support.watched_file import WatchedFile


@pytest.fixture(scope="module")
def table():
    rng = random.Random(0)
    rows = [
        {
            "id": number,
            "kind": rng.choice("ab"),
            "text": rng.randbytes(5000).hex(),
            "scores": [rng.random() for _ in range(number % 3)],
            "added": {"text": str(number), "at": number} if number % 2 else None,
        }
        for number in range(60)
    ]
    return pa.Table.from_pylist(rows)


def test_no_thread_of_arrow_gets_a_python_object(table):
    """One that lets go of it while Python exits aborts the process."""
    file = WatchedFile(encode(table, group_rows=[20, 20, 20]))
    assert CheckedFile(file).read() == table
    assert (file.threads, file.held) == ({threading.get_ident()}, 0)


def test_a_footer_is_freed_with_no_help_from_the_collector(table):
    def footers():
        return sum(type(each) is pq.FileMetaData for each in gc.get_objects())

    gc.disable()
    try:
        before = footers()
        file = CheckedFile(io.BytesIO(encode(table)))
        assert file.read().schema == file.schema
        del file
        assert footers() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("has_checksums", [True, False])
def test_any_columns_of_any_groups_are_read(table, has_checksums):
    rng, plain = random.Random(0), io.BytesIO()
    pq.write_table(table, plain, row_group_size=20)
    file = CheckedFile(io.BytesIO(encode(table, group_rows=[20] * 3)) if has_checksums else plain)
    for _ in range(50):
        columns = rng.sample(table.column_names, rng.randint(1, 5))
        first, end = sorted(rng.sample(range(4), 2))
        assert file.read(columns, range(first, end)) == table.select(columns)[first * 20 : end * 20]


def test_neighbouring_columns_take_one_request_and_a_large_unwanted_one_is_skipped(table):
    file = WatchedFile(encode(table))
    checked = CheckedFile(file)
    file.sizes.clear()
    checked.read()
    assert len(file.sizes) == 1
    file.sizes.clear()
    checked.read(["id", "kind", "scores", "added"])
    assert len(file.sizes) == 2
    assert sum(file.sizes) < 5000


def test_a_file_with_no_checksum_is_read_in_few_requests_too():
    shard = RUNS / "format-1/samples/part-000000.parquet"
    file = WatchedFile(shard.read_bytes())
    checked = CheckedFile(file)
    file.sizes.clear()
    assert checked.read() == pq.read_table(shard)
    assert len(file.sizes) == 1


def test_a_damaged_footer_with_no_checksum_never_ends_the_process():
    code = """
import io, pathlib, random, sys
from rollout.store.checksums import UNREADABLE, CheckedFile
data, rng, noticed = pathlib.Path(sys.argv[1]).read_bytes(), random.Random(0), 0
footer = int.from_bytes(data[-8:-4], "little")
for _ in range(500):
    flipped = bytearray(data)
    flipped[-9 - rng.randrange(footer)] ^= 1 << rng.randrange(8)
    try:
        CheckedFile(io.BytesIO(flipped)).read(["problem_id"])
    except UNREADABLE:
        noticed += 1
print(noticed)
"""
    shard = RUNS / "format-1/samples/part-000000.parquet"
    assert int(subprocess.check_output([sys.executable, "-c", code, shard])) > 50
