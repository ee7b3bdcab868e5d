"""hf:// paths, against a mock of the Hub's HTTP API on loopback."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

FILES = {"data/test.jsonl": b'{"question": "Q", "answer": 1}\n', "README.md": b"# A set"}
ENTRIES = [{"type": "directory", "path": "data", "oid": "0"}] + [
    {"type": "file", "path": path, "size": len(content), "oid": "1"}
    for path, content in FILES.items()
]
PROGRAM = """
import sys
from rollout.problems.rows import read_rows
for path in sys.argv[1:]:
    print([row.values for row in read_rows(path)])
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        path = unquote(url.path)
        if "/resolve/main/" in path:
            self.reply(FILES[path.partition("/resolve/main/")[2]])
        elif "/tree/main" in path:
            folder = path.partition("/tree/main")[2].strip("/")
            whole = not folder and "recursive=true" in url.query.lower()
            self.reply([e for e in ENTRIES if whole or e["path"].rpartition("/")[0] == folder])
        else:
            self.reply({"id": "owner/set"})

    def do_POST(self):
        paths = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        self.reply([entry for entry in ENTRIES if entry["path"] in paths])

    def reply(self, body):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_a_file_a_glob_and_a_whole_dataset(tmp_path):
    paths = [f"hf://datasets/owner/set{end}" for end in ("/data/test.jsonl", "/*/*.jsonl", "")]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PATH": os.environ["PATH"],
        }
        command = [sys.executable, "-c", PROGRAM, *paths]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        server.shutdown()
    assert result.stdout == "[{'question': 'Q', 'answer': 1}]\n" * 3, result.stderr
