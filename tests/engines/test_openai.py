import json
import threading
import time
from collections import deque
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rollout.config.generator import GeneratorConfig
from rollout.engines import build_generator
from rollout.engines.contract import Prefix
from rollout.errors import ContextOverflow, EngineDied, RequestError, UsageError
from rollout.reasoning import split_reasoning
from tests.support.engines import hosted, request
from tests.support.s3 import free_port

KEY = "sk-s3cr3t"


def answer(finish="stop", **message):
    choice = {"message": {"content": "Four."} | message, "finish_reason": finish}
    usage = {"prompt_tokens": 9, "completion_tokens": 3}
    return 200, {"choices": [choice], "usage": usage}, {}


def failure(status, message="no", **headers):
    return status, {"error": {"message": message}}, headers


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        mock.calls.append((self.headers["Authorization"], body))
        mock.running.append(None)
        mock.peak = max(mock.peak, len(mock.running))
        time.sleep(mock.latency)
        mock.running.pop()
        status, reply, headers = mock.script.popleft() if mock.script else answer()
        if status:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def mock(monkeypatch):
    """An endpoint that plays its `script`, and then answers every call."""
    monkeypatch.setenv("MOCK_KEY", KEY + "\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.calls, server.running = deque(), [], []
        server.latency = server.peak = 0
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.config = GeneratorConfig("m", engine="openai", base_url=url, api_key_env="MOCK_KEY")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def host(mock):
    with hosted(mock.config) as host:
        mock.calls.clear()
        yield host


def test_a_call(mock):
    config = replace(mock.config, engine_args={"reasoning_effort": "low", "top_p": None})
    with hosted(config) as host:
        completion = host.run(request("${n}$", 5, temperature=0.7, max_tokens=30, stop=("Q:",)))
    assert (completion.text, completion.finish, completion.generated_tokens) == ("Four.", "stop", 3)
    body = {"model": "m", "messages": [{"role": "user", "content": "${n}$"}], "temperature": 0.7}
    body |= {"seed": 5, "max_tokens": 30, "stop": ["Q:"], "reasoning_effort": "low"}
    assert mock.calls[-1] == (f"Bearer {KEY}", body)


def test_openais_key_goes_to_no_other_endpoint(mock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with hosted(replace(mock.config, api_key_env=None)):
        assert [key for key, _ in mock.calls] == [None]


@pytest.mark.parametrize(
    ("reply", "parts"),
    [
        (answer(reasoning_content="Hm."), ("Hm.", "Four.")),
        (answer(reasoning="Hm."), ("Hm.", "Four.")),
        (answer("length", reasoning="Hm, 4", content=None), ("Hm, 4", "")),
        (answer(content="half \ud83d"), (None, "half ?")),
    ],
)
def test_reasoning_fields_become_tags(mock, host, reply, parts):
    mock.script.append(reply)
    assert split_reasoning(host.run(request("q")).text) == parts


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (failure(400, f"bad value, with {KEY}"), RequestError),
        (failure(400, "This model's maximum context length is 8192 tokens"), ContextOverflow),
        (answer("content_filter"), RequestError),
        (failure(401, "sk-s3***"), EngineDied),
        (failure(429, "insufficient_quota"), EngineDied),
        (failure(307, Location="/elsewhere"), EngineDied),
        (answer("abort"), ConnectionError),
        ((200, {"choices": []}, {}), ConnectionError),
    ],
)
def test_a_failure_that_is_not_retried_here(mock, host, reply, error):
    mock.script.append(reply)
    with pytest.raises(error) as caught:
        host.run(request("q"))
    assert caught.type is error and len(mock.calls) == 1 and "sk-s3" not in str(caught.value)


def test_a_server_error_and_a_dropped_connection_are_retried(mock, host):
    mock.script += [failure(503), (None, None, None)]
    assert host.run(request("q")).text == "Four." and len(mock.calls) == 3


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_every_request(mock, host, as_date):
    until = int(time.time()) + 2 if as_date else time.time() + 1
    mock.script.append(failure(429, Retry_After=formatdate(until, usegmt=True) if as_date else "1"))
    first = host.start(request("q"))
    time.sleep(0.5)
    host.run(request("q"))
    assert time.time() >= until and first.result().text == "Four."


def test_concurrency_is_bounded(mock):
    with hosted(replace(mock.config, max_requests=3)) as host:
        mock.latency = 0.1
        host.run_all(request("q") for _ in range(9))
    assert mock.peak == 3


@pytest.mark.parametrize(("status", "message"), [(401, "refused the key"), (404, "check base_url")])
def test_a_wrong_key_or_model_stops_the_start(mock, status, message):
    mock.script.append(failure(status))
    with pytest.raises(UsageError, match=message):
        build_generator(mock.config)


def test_an_absent_server_stops_the_start(mock):
    with pytest.raises(UsageError, match="failed 3 times"):
        build_generator(replace(mock.config, base_url=f"http://127.0.0.1:{free_port()}/v1"))


def test_the_newer_name_of_the_limit_is_used_where_it_is_required(mock):
    mock.script.append(failure(400, "Use 'max_completion_tokens' instead."))
    with hosted(mock.config) as host:
        host.run(request("q", max_tokens=30))
    assert (
        mock.calls[-1][1]["max_completion_tokens"] == 30 and "max_tokens" not in mock.calls[-1][1]
    )


def test_a_generic_endpoint_never_drops_a_prefix(host):
    with pytest.raises(RequestError, match="cannot continue a prefix"):
        host.run(request("q", prefix=Prefix("So")))


@pytest.mark.vllm
@pytest.mark.parametrize("chat", [None, False])
def test_the_generic_routes_of_a_real_server(vllm_server, chat):
    asked = request("The capital of France is", max_tokens=4)
    with hosted(replace(vllm_server, chat=chat, max_tokens=4)) as generic:
        completion = generic.run(asked)
        with pytest.raises(ContextOverflow):
            generic.run(request("word " * 600, max_tokens=4))
    with hosted(replace(vllm_server, chat=chat, server="vllm")) as declared:
        assert declared.run(asked) == completion


@pytest.mark.vllm
def test_a_real_server_refuses_a_wrong_key_or_model(vllm_server):
    with pytest.raises(UsageError, match="refused the key"):
        build_generator(replace(vllm_server, api_key_env=None))
    with pytest.raises(UsageError, match="404"):
        build_generator(replace(vllm_server, model="absent"))
