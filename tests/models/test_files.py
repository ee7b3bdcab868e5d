import filecmp
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import s3fs
from fsspec.asyn import sync
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file

from rollout.base import transfer
from rollout.base.locations import locate
from rollout.config.model import ModelConfig
from rollout.errors import UsageError
from rollout.models import files
from tests.support.blobs import BlobStore
from tests.support.models import SMALL_MODEL
from tests.support.s3 import cutting_one_range


def save(folder, bias=0.0, size=10):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text("{}")
    weights = {"a": np.zeros(size, "f4"), "b": np.full(1, bias, "f4"), "c": np.zeros(size, "f4")}
    save_file(weights, folder / "model.safetensors")
    return str(folder)


@pytest.mark.parametrize("size", [10, 9_000_000])
def test_a_folders_revision_follows_its_weights_and_nothing_else(tmp_path, size):
    first = files.pin(ModelConfig(model := save(tmp_path / "a", size=size)))
    copy = shutil.copytree(model, tmp_path / "b", copy_function=shutil.copy)
    (copy / "optimizer.pt").write_text("state")
    assert files.pin(ModelConfig(str(copy))) == first
    assert files.fetch(ModelConfig(model, first)) == Path(model)
    assert files.parameter_count(copy) == 2 * size + 1
    save(tmp_path / "a", bias=1.0, size=size)
    with pytest.raises(UsageError, match=f'not "{first}"'):
        files.fetch(ModelConfig(model, first))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_an_incomplete_folder(tmp_path, name):
    Path(save(tmp_path), name).unlink()
    with pytest.raises(UsageError, match="holds no"):
        files.pin(ModelConfig(str(tmp_path)))


@pytest.fixture
def on_s3(tmp_path, s3_url, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    filesystem, path = locate(s3_url)
    filesystem.put(save(tmp_path / "model") + "/", path, recursive=True)
    filesystem.pipe_file(f"{path}/optimizer.pt", b"state")
    return s3_url


def test_replicas_share_one_copy_that_goes_on_where_it_failed(tmp_path, on_s3, monkeypatch):
    config = ModelConfig(on_s3, files.pin(ModelConfig(on_s3)))
    read, parts, faults = s3fs.S3FileSystem._cat_file, [], [OSError("cut off")]

    def fail_once(path, start, end):
        if start == 128 and faults:
            raise faults.pop()
        parts.append((Path(path).name, start))
        return sync(filesystem.loop, read, filesystem, path, start=start, end=end)

    filesystem, _ = locate(on_s3)
    monkeypatch.setattr(transfer, "PART_BYTES", 64)
    monkeypatch.setattr(files, "locate", lambda url: (filesystem, locate(url)[1]))
    monkeypatch.setattr(filesystem, "cat_file", fail_once)
    assert files.fetched_bytes(config) == 0
    with pytest.raises(OSError, match="cut off"):
        files.fetch(config)
    assert files.fetched_bytes(config) > 0
    parts.clear()
    with ThreadPoolExecutor(4) as pool:
        [folder] = set(pool.map(files.fetch, [config] * 4))
    weights = (tmp_path / "model/model.safetensors").read_bytes()
    assert sorted(parts) == [("model.safetensors", at) for at in range(128, len(weights), 64)]
    assert (folder / "model.safetensors").read_bytes() == weights


def test_a_reset_in_a_large_file_does_not_fail_the_copy(tmp_path, on_s3, monkeypatch):
    filesystem, path = locate(on_s3)
    filesystem.put(save(tmp_path / "model", size=400_000) + "/", path, recursive=True)
    monkeypatch.setattr(s3fs.S3FileSystem, "default_block_size", 1 << 20)
    monkeypatch.setattr(transfer, "PART_BYTES", 1 << 20)
    with cutting_one_range(os.environ["AWS_ENDPOINT_URL"]) as cuts:
        folder = files.fetch(ModelConfig(on_s3))
    assert len(cuts) == 1
    assert filecmp.cmp(folder / "model.safetensors", tmp_path / "model/model.safetensors", False)


def test_weights_that_change_during_the_copy_are_not_kept(tmp_path, on_s3, monkeypatch):
    config = ModelConfig(on_s3, files.pin(ModelConfig(on_s3)))
    filesystem, path = locate(on_s3)

    def replace_and_download(*arguments):
        filesystem.put(save(tmp_path / "new", bias=1.0) + "/", path, recursive=True)
        transfer.download_rest(*arguments)

    with monkeypatch.context() as patch, pytest.raises(UsageError, match="changed while"):
        patch.setattr(files, "download_rest", replace_and_download)
        files.fetch(config)
    filesystem.put(f"{tmp_path}/model/", path, recursive=True)
    assert load_file(files.fetch(config) / "model.safetensors")["b"] == 0.0


@pytest.mark.parametrize("size", [10, 9_000_000])
@pytest.mark.parametrize("etags", [True, False])
def test_new_weights_off_s3_are_a_new_revision_and_a_new_copy(tmp_path, monkeypatch, etags, size):
    url = f"{BlobStore.protocol if etags else 'memory'}://{tmp_path.name}"
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    filesystem, path = locate(url)
    revisions = []
    for bias in (0.0, 1.0):
        filesystem.put(save(tmp_path / "model", bias, size) + "/", path, recursive=True)
        with monkeypatch.context() as patch:
            if etags:
                patch.delattr(files, "_samples")  # The listing is enough.
            revisions.append(files.pin(ModelConfig(url)))
        folder = files.fetch(ModelConfig(url, revisions[-1]))
        assert load_file(folder / "model.safetensors")["b"] == bias
    with pytest.raises(UsageError, match=f'not "{revisions[0]}"'):
        files.fetch(ModelConfig(url, revisions[0]))
    filesystem.rm(path, recursive=True)


def test_revisions_are_those_that_stored_runs_hold(tmp_path, on_s3):
    assert files.pin(ModelConfig(on_s3)) == "7cb0918b33d1c2bb172e2fe41f15b798"
    assert files.pin(ModelConfig(save(tmp_path / "small"))) == "0c9aa018481b6a1353fd090a9eb52193"
    assert (
        files.pin(ModelConfig(save(tmp_path / "large", 1.0, 9_000_000)))
        == "44cfd35daffaf727e3e9ad23a28235cf"
    )


def test_new_weights_on_s3_are_a_new_revision(tmp_path, on_s3):
    first = files.pin(ModelConfig(on_s3))
    filesystem, path = locate(on_s3)
    filesystem.put(save(tmp_path / "model", bias=1.0) + "/", path, recursive=True)
    assert files.pin(ModelConfig(on_s3)) != first


def test_a_copy_with_a_commit_needs_no_hub(on_s3, monkeypatch):
    monkeypatch.delattr(files, "snapshot_download")
    config = ModelConfig("some/model", "a" * 40, weights=on_s3)
    assert files.pin(config) == "a" * 40
    assert files.parameter_count(files.fetch(config)) == 21


def pin_in_a_new_process(model, **environment):
    script = (
        "from rollout.models.files import *\n"
        f"try: print(fetch(ModelConfig({model!r}, pin(ModelConfig({model!r})))).name)\n"
        "except BadValue as error: print(error)"
    )
    command, environment = [sys.executable, "-c", script], os.environ | environment
    return subprocess.check_output(command, env=environment, text=True).strip()


def pin_from_a_hub(answer, home):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            status, headers, body = answer(self.path)
            self.send_response(status)
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        printed = pin_in_a_new_process("a/b", HF_ENDPOINT=endpoint, HF_HOME=str(home))
        hub.shutdown()
    return printed


def test_the_commit_is_that_of_the_files_when_a_mirrors_api_names_another(tmp_path):
    def mirror(path):
        if "/resolve/" in path:
            return 200, {"X-Repo-Commit": "a" * 40, "ETag": "c" * 40}, b"{}"
        if f"/tree/{'a' * 40}" in path:
            entry = {"type": "file", "path": "config.json", "size": 2, "oid": "c" * 40}
            return 200, {}, json.dumps([entry]).encode()
        if "/tree/" in path:
            return 404, {}, b""
        return 200, {}, json.dumps({"id": "a/b", "sha": "b" * 40}).encode()

    assert pin_from_a_hub(mirror, tmp_path) == "a" * 40


def test_a_hub_model_is_pinned_to_its_commit_and_then_works_offline():
    commit = files.pin(ModelConfig(SMALL_MODEL))
    folder = files.fetch(ModelConfig(SMALL_MODEL, commit))
    assert len(commit) == 40 and files.parameter_count(folder) == 134_515_008
    assert pin_in_a_new_process(SMALL_MODEL, HF_HUB_OFFLINE="1") == commit


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (404, "RepoNotFound", "neither a folder nor a model on the hub"),
        (403, "GatedRepo", "is gated"),
        (404, "RevisionNotFound", "revision: "),
        (404, "EntryNotFound", "has no config.json"),
        (400, "", "the hub did not supply it"),
    ],
)
def test_a_hubs_refusal_is_one_line(tmp_path, status, code, message):
    paths = []

    def refuse(path):
        paths.append(path)
        return status, {"X-Error-Code": code}, b""

    [line] = pin_from_a_hub(refuse, tmp_path).split("\n")
    assert message in line
    assert all("a/b" in path for path in paths), "nothing but the model is asked for"
