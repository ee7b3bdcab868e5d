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
from huggingface_hub import constants
from safetensors.numpy import save_file

from rollout.config.model import ModelConfig
from rollout.errors import UsageError
from rollout.locations import locate
from rollout.models import files
from tests.support.models import SMALL_MODEL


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


def test_replicas_share_one_whole_copy_of_an_s3_model(tmp_path, on_s3, monkeypatch):
    config = ModelConfig(on_s3, files.pin(ModelConfig(on_s3)))
    get, copies = s3fs.S3FileSystem._get_file, []

    async def fail_once(self, remote, local, **options):
        copies.append(Path(remote).name)
        if copies == ["config.json", "model.safetensors"]:
            Path(local).write_text("half")
            raise OSError("cut off")
        await get(self, remote, local, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_get_file", fail_once)
    assert files.fetched_bytes(config) == 0
    with pytest.raises(OSError, match="cut off"):
        files.fetch(config)
    assert files.fetched_bytes(config) > 0
    with ThreadPoolExecutor(4) as pool:
        [folder] = set(pool.map(files.fetch, [config] * 4))
    assert copies == ["config.json", "model.safetensors"] * 2
    assert files.pin(ModelConfig(str(folder))) == files.pin(ModelConfig(str(tmp_path / "model")))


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
