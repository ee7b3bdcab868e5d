"""S3 servers on loopback: moto's for the quick suite, SeaweedFS for the slow one."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import s3fs

KEY, SECRET = "test-key", "s3cr3t-of-the-test-bucket"
WEED = Path(__file__).parents[2] / ".tools/seaweedfs/bin/weed"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def s3_environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
    }


@contextlib.contextmanager
def serving(command, port):
    """Run an S3 server until the block ends, and give its endpoint once it has a bucket."""
    endpoint = f"http://127.0.0.1:{port}"
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                socket.create_connection(("127.0.0.1", port)).close()
                client = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=endpoint)
                client.makedirs("bucket", exist_ok=True)
                client.pipe_file("bucket/ready", b"ready")
                break
            except OSError:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
        yield endpoint
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def moto_endpoint():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with serving(command, port) as endpoint:
        yield endpoint


def weed_command(folder, port):
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
    ports = [
        f"-{service}.port{kind}={free_port()}"
        for service in ("master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    return [
        *(str(WEED), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *ports),
        *("-s3", f"-s3.port={port}", f"-s3.port.grpc={free_port()}"),
        f"-s3.config={folder / 'keys.json'}",
        *("-master.volumeSizeLimitMB=256", "-master.telemetry=false", "-s3.port.iceberg=0"),
    ]


@pytest.fixture(scope="session")
def seaweed_endpoint(tmp_path_factory):
    if not WEED.exists():
        pytest.fail("SeaweedFS is not installed: `make test-slow` installs it")
    port = free_port()
    with serving(weed_command(tmp_path_factory.mktemp("weed"), port), port) as endpoint:
        yield endpoint


@contextlib.contextmanager
def fresh_prefix(endpoint):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3_environment(endpoint).items():
            patch.setitem(os.environ, name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield f"s3://bucket/{uuid.uuid4().hex}"


@contextlib.contextmanager
def cutting_one_range(endpoint):
    """Sends reads through a proxy, which hangs up halfway through one later part of a file."""
    cuts, direct = [], urllib.request.build_opener(urllib.request.ProxyHandler({}))
    first = threading.Lock()

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            request = urllib.request.Request(
                endpoint + self.path, headers=dict(self.headers), method=self.command
            )
            with direct.open(request) as reply:
                body = reply.read()
            self.send_response_only(reply.status)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            wanted = self.headers.get("Range", "bytes=0-")
            if not wanted.startswith("bytes=0-") and first.acquire(blocking=False):
                cuts.append(wanted)
                body = body[: len(body) // 2]
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with fresh_prefix(f"http://127.0.0.1:{proxy.server_port}"):
                yield cuts
        finally:
            proxy.shutdown()
            s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def s3_url(moto_endpoint):
    """An unused `s3://` prefix on moto, with the environment set to reach it."""
    with fresh_prefix(moto_endpoint) as url:
        yield url


@pytest.fixture
def seaweed_url(seaweed_endpoint):
    """An unused `s3://` prefix on SeaweedFS, with the environment set to reach it."""
    with fresh_prefix(seaweed_endpoint) as url:
        yield url
