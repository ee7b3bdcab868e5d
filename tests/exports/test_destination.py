import subprocess
import sys

import pyarrow as pa
import pytest

from rollout.base.locations import is_local, locate
from rollout.exports.destination import CARD_MARK, Destination

KILLED = """
import os, sys
from rollout.store.folder import Folder

folder = Folder(sys.argv[1])
writings = [folder.writing(name) for name in sys.argv[2:]]
for writing in writings:
    file = writing.__enter__()
    file.blocksize = 5 << 20
    file.write(bytes(6 << 20))
os.kill(os.getpid(), 9)
"""


def unfinished(url):
    filesystem, path = locate(url)
    if is_local(url):
        return [name for name in filesystem.find(path) if name.endswith(".tmp")]
    bucket, key, _ = filesystem.split_path(path)
    listing = filesystem.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)
    return listing.get("Uploads", [])


@pytest.mark.parametrize("store", ["disk", "s3", pytest.param("seaweed", marks=pytest.mark.slow)])
def test_an_export_removes_what_a_killed_one_left_and_nothing_else(store, tmp_path, request):
    url = str(tmp_path) if store == "disk" else request.getfixturevalue(f"{store}_url")
    names = ["train.jsonl", "validation.parquet", "README.md", "train.jsonl.another"]
    assert subprocess.run([sys.executable, "-c", KILLED, url, *names]).returncode == -9
    assert len(unfinished(url)) == 4
    with Destination(url).writing(pa.schema({"a": pa.int8()}), lambda: CARD_MARK) as writer:
        writer.add("train", {"a": 1})
    assert len(unfinished(url)) == 1, "the other file may still have a writer"
