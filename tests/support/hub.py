"""A stand-in for the Hugging Face Hub on loopback, with the calls that publish a dataset."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_a_token_for_tests"


@dataclass
class Dataset:
    private: bool = True
    files: dict = field(default_factory=lambda: {".gitattributes": b""})
    commits: int = 0

    @property
    def sha(self):
        return f"{self.commits:040x}"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.datasets, self.blobs = {}, {}
        self.token = TOKEN
        self.takes_commits = True
        self.before_create = lambda: None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path.startswith("/blobs/"):
            hub.blobs[path.removeprefix("/blobs/")] = body
            return self.reply({})
        if self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self.reply({"error": "Invalid user token."}, 401)
        if path in ("/api/whoami-v2", "/api/validate-yaml"):
            return self.reply({})
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        found = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/.]+)(.*)", path)
        if not found or found[1] not in hub.datasets:
            return self.reply({}, 404, {"X-Error-Code": "RepoNotFound"})
        return self.about(found[1], hub.datasets[found[1]], found[2], body)

    do_HEAD = do_POST = do_PUT = do_GET

    def create(self, asked):
        hub, name = self.server, f"{asked['organization']}/{asked['name']}"
        hub.before_create()
        status = 409 if name in hub.datasets else 200
        private = asked.get("visibility") == "private" or asked.get("private") is True
        hub.datasets.setdefault(name, Dataset(private))
        self.reply({"url": f"{hub.url}/datasets/{name}"}, status)

    def about(self, name, dataset, action, body):
        if action.startswith("/resolve/"):
            data = dataset.files[action.split("/", 3)[3]]
            etag = hashlib.sha256(data).hexdigest()
            return self.reply(data, headers={"ETag": etag, "X-Repo-Commit": dataset.sha})
        if action == "/preupload/main":
            paths = [file["path"] for file in json.loads(body)["files"]]
            modes = {path: "lfs" if path.endswith(".parquet") else "regular" for path in paths}
            files = [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]
            return self.reply({"files": files})
        if action == ".git/info/lfs/objects/batch":
            objects = json.loads(body)["objects"]
            for each in objects:
                each["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{each['oid']}"}}
            return self.reply({"objects": objects})
        if action == "/commit/main":
            return self.commit(name, dataset, list(map(json.loads, body.splitlines())))
        siblings = [{"rfilename": path} for path in dataset.files]
        info = {"id": name, "private": dataset.private, "sha": dataset.sha, "siblings": siblings}
        return self.reply(info)

    def commit(self, name, dataset, lines):
        hub = self.server
        if not hub.takes_commits:
            return self.reply({"error": "Your storage is full."}, 403)
        if lines[0]["value"].get("parentCommit") != dataset.sha:
            return self.reply({"error": "A commit has happened since."}, 412)
        for line in lines[1:]:
            kind, file = line["key"], line["value"]
            if kind == "deletedFile":
                del dataset.files[file["path"]]
            elif kind == "lfsFile":
                dataset.files[file["path"]] = hub.blobs[file["oid"]]
            else:
                dataset.files[file["path"]] = base64.b64decode(file["content"])
        dataset.commits += 1
        url = f"{hub.url}/datasets/{name}/commit/{dataset.sha}"
        return self.reply({"commitUrl": url, "commitOid": dataset.sha})

    def reply(self, content, status=200, headers={}):  # noqa: B006
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass
