import json
import os
import socket
import sys
import threading
import time
from collections import deque
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rollout
from rollout.config.generator import GeneratorConfig
from rollout.core.generation import Prefix
from rollout.core.reasoning import split_reasoning
from rollout.engines import build_generator
from rollout.engines.openai import client
from rollout.engines.openai.failures import EmptyReply, quote
from rollout.errors import ContextOverflow, EngineDied, Refused, RequestError, UsageError
from tests.support.engines import hosted, request
from tests.support.local import run_locally
from tests.support.reports import write_rows
from tests.support.s3 import free_port

KEY = "sk-s3cr3t"


def answer(finish="stop", **message):
    choice = {"message": {"content": "Four."} | message, "finish_reason": finish}
    usage = {"prompt_tokens": 9, "completion_tokens": 3}
    return 200, {"choices": [choice], "usage": usage}, {}


def failure(status, message="no", **headers):
    return status, {"error": {"message": message}}, headers


def late_failure(code, message="no"):
    return 200, {"error": {"code": code, "message": message}}, {}


def text(words):
    return {"type": "text", "text": words}


def thinking(*parts):
    return {"type": "thinking", "thinking": list(map(text, parts))}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        mock.calls.append((self.headers["Authorization"], body))
        mock.running.append(None)
        mock.peak = max(mock.peak, len(mock.running))
        time.sleep(mock.latency)
        mock.running.pop()
        route = self.path.rpartition("/")[2]
        status, reply, headers = mock.script.popleft() if mock.script else mock.serve(route, body)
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
    """An endpoint that plays its `script`, and then has `serve` answer every call."""
    monkeypatch.setenv("MOCK_KEY", KEY + "\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.calls, server.running = deque(), [], []
        server.latency = server.peak = 0
        server.serve = lambda route, body: answer()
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
        (answer(content=[thinking("H", "m."), text("Fo"), text("ur.")]), ("Hm.", "Four.")),
        (answer(content=[{"type": "thinking", "thinking": "Hm."}, text("4")]), ("Hm.", "4")),
        (answer("length", content=[thinking("Hm, 4")]), ("Hm, 4", "")),
        (answer(content=[text("Four."), {"type": "reference"}]), (None, "Four.")),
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
        (answer("content_filter"), Refused),
        (failure(401, "sk-s3***"), EngineDied),
        (failure(429, "insufficient_quota"), EngineDied),
        (failure(307, Location="/elsewhere"), EngineDied),
        (late_failure(400), RequestError),
        (late_failure("402"), EngineDied),
        (answer("abort"), ConnectionError),
        (answer(content=7), ConnectionError),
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


@pytest.mark.parametrize(
    ("status", "message"), [(401, "refused the key"), (403, "the account"), (404, "check base_url")]
)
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


@pytest.mark.parametrize(
    ("keys", "field", "cure"),
    [
        ({}, "temperature", {"engine_args": {"temperature": None}}),
        ({"top_p": 0.9}, "top_p", {"top_p": 1.0}),
        ({"stop": ["Q:"]}, "stop", {"stop": []}),
        ({"max_tokens": 10**6}, "max_tokens", {"max_tokens": 4096}),
    ],
)
def test_a_setting_that_the_endpoint_refuses_stops_the_start(mock, keys, field, cure):
    def serve(_, body):
        allowed = body.get(field) in (None, 1, 16, 4096)
        return answer() if allowed else failure(400, f"Unsupported value: '{field}'.")

    mock.serve = serve
    with pytest.raises(UsageError, match=f"HTTP 400: Unsupported value: '{field}'.*NAME=null"):
        build_generator(replace(mock.config, **keys))
    build_generator(replace(mock.config, **keys | cure))


def test_the_runs_limit_is_tried_on_one_line_of_a_base_model(mock):
    build_generator(replace(mock.config, chat=False, max_tokens=9000, stop=["Q:"]))
    _, body = mock.calls[-1]
    assert (body["max_tokens"], body["stop"]) == (9000, ["Q:", "\n"])


def test_seeds_fit_32_bits_and_stay_apart(mock, host):
    host.run_all(request("q", 2**63 - 1 - index) for index in range(3))
    assert {body["seed"] for _, body in mock.calls} == {2**31 - 1, 2**31 - 2, 2**31 - 3}


@pytest.mark.parametrize(("total", "generated"), [(135, 103), (41, 9), (0, 9), (None, 9)])
def test_reasoning_that_is_billed_beside_the_completion_is_counted(mock, host, total, generated):
    _, reply, _ = answer()
    reply["usage"] = {"prompt_tokens": 32, "completion_tokens": 9, "total_tokens": total}
    mock.script.append((200, reply, {}))
    assert host.run(request("q")).generated_tokens == host.generator.generated == generated


def test_a_limit_that_reasoning_used_up_is_a_cut_off_sample_and_passes_the_probe(mock):
    words = "Could not finish the message because max_tokens or model output limit was reached."
    mock.serve = lambda *_: failure(400, words)
    with hosted(mock.config) as host:
        completion = host.run(request("q", max_tokens=300))
    assert (completion.text, completion.finish, completion.generated_tokens) == ("", "length", 300)


def test_a_flagged_input_fails_alone_and_a_barred_key_stops_the_replica(mock, host):
    mock.script.append(failure(403, "Your input was flagged"))
    with pytest.raises(RequestError, match="HTTP 403: Your input was flagged"):
        host.run(request("q"))
    assert host.run(request("q")).text == "Four."
    mock.serve = lambda *_: failure(403, "Key limit exceeded")
    with pytest.raises(EngineDied, match="HTTP 403: Key limit exceeded"):
        host.run(request("q"))


@pytest.mark.parametrize(
    "reply",
    [
        failure(429, "Overloaded"),
        late_failure(429, "Overloaded"),
        late_failure(None, "Overloaded"),
        (200, {"choices": [{"error": {"code": 502, "message": "Overloaded"}}]}, {}),
        (503, [{"error": {"message": "Overloaded"}}], {}),
        (502, {"error": {"message": "From the provider", "metadata": {"raw": "Overloaded"}}}, {}),
    ],
)
def test_a_retry_shows_the_servers_own_message(mock, host, caplog, reply):
    mock.script.append(reply)
    assert host.run(request("q")).text == "Four."
    [warning] = caplog.messages
    assert warning.startswith(f"trying {mock.config.base_url}") and warning.endswith(": Overloaded")


def test_an_outage_gives_one_warning_and_a_later_one_counts_the_retries(
    mock, host, caplog, monkeypatch
):
    failed = set()

    def serve(_, body):
        first = body["seed"] not in failed
        failed.add(body["seed"])
        return failure(503) if first else answer()

    mock.serve = serve
    host.run_all(request("q", seed) for seed in range(4))
    assert len(caplog.messages) == 1
    monkeypatch.setattr(client, "_SECONDS_BETWEEN_WARNINGS", 0)
    host.run(request("q", 4))
    assert "retry 5)" in caplog.messages[1]


HOSTILE = f"\x1b]0;title\x07\x9b2J %s\r\nBad key {KEY}, or sk-s****cr3t. See the console"


@pytest.mark.parametrize(
    "script",
    [
        [failure(503, HOSTILE), failure(400, HOSTILE)],
        [failure(401, HOSTILE)],
        [answer(HOSTILE)],
        [(200, {"detail": HOSTILE}, {})],
    ],
)
def test_a_servers_text_is_shown_inert_and_without_the_key(mock, host, caplog, script):
    mock.script += script
    with pytest.raises((RequestError, EngineDied, ConnectionError)) as caught:
        host.run(request("q"))
    assert len(caplog.messages) == len(script) - 1
    for shown in (str(caught.value), *caplog.messages):
        assert shown.isprintable() and "See the console" in shown
        assert "sk-s" not in shown and "cr3t" not in shown


@given(st.text(), st.text(), st.from_regex(r"[!-~]{8,40}", fullmatch=True), st.integers(0, 410))
def test_no_quote_holds_the_key_or_a_control_character(before, after, key, padding):
    shown = quote("x" * padding + before + key + after, key)
    assert shown.isprintable() and key not in shown


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's socket options")
def test_a_silent_call_keeps_its_connection_known_to_a_nat(mock, host):
    mock.latency = 0.5
    call = host.start(request("q"))
    while not mock.calls:
        time.sleep(0.01)
    [fd] = [c.fd for c in psutil.Process().net_connections() if c.raddr == mock.server_address]
    with socket.socket(fileno=os.dup(fd)) as connection:
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
            assert connection.getsockopt(socket.IPPROTO_TCP, option) <= 60
    assert call.result().text == "Four."


def test_a_slow_reply_is_announced_and_awaited(mock, caplog):
    with hosted(replace(mock.config, stall_seconds=1)) as host:
        mock.latency = 1.3
        assert host.run(request("q")).text == "Four."
    [warning] = caplog.messages
    assert warning.endswith("has had no reply for 1 s; waiting up to 6 s") and len(mock.calls) == 2


def test_a_call_that_outlasts_its_deadline_is_left_to_the_pool(mock, host):
    host.generator._client._deadline, mock.latency = 0.1, 0.4
    mock.script.append((None, None, None))
    with pytest.raises(ConnectionError, match=r"no reply in 0\.1 s; see stall_seconds"):
        host.run(request("q"))
    assert len(mock.calls) == 1


def vllm_routes(encode, decode, prompt):
    """vLLM's server, for a tokenizer whose chat template gives the ids `prompt`."""

    def serve(route, body):
        if route == "detokenize":
            return 200, {"prompt": decode(body["tokens"])}, {}
        if route == "tokenize":
            ids = prompt if "messages" in body else encode(body["prompt"])
            pieces = [decode([token]) for token in ids]
            return 200, {"tokens": ids, "token_strs": pieces, "max_model_len": 512}, {}
        return answer() if len(body.get("stop", ())) <= 4 else failure(400, "Too many stop strings")

    return serve


def test_a_prefix_follows_the_prompts_own_ids_where_control_tokens_do_not_encode(mock):
    control = {1: "<s>", 2: "[INST]", 3: "[/INST]"}
    prompt = [1, 2, *b"q", 3]
    mock.serve = vllm_routes(
        lambda text: list(text.encode()),
        lambda ids: "".join(control.get(token, chr(token)) for token in ids),
        prompt,
    )
    with hosted(replace(mock.config, server="vllm", stop=["a", "b", "c"])) as host:
        host.run(request("q", 2**62, Prefix("So.\n"), stop=("a", "b", "c", "\n\n")))
        sent = mock.calls[-1][1]
        assert (sent["prompt"], sent["seed"]) == ([*prompt, *b"So.\n"], 2**62)
        with pytest.raises(RequestError, match="reads reasoning tags as plain text"):
            host.run(request("q", prefix=Prefix("[THINK]Hm.[/THINK]So.\n")))


def test_a_prefix_from_another_model_gets_the_tags_that_the_config_names(mock):
    mock.serve = vllm_routes(
        lambda text: list(text.encode()), lambda ids: bytes(ids).decode(), [65]
    )
    with hosted(replace(mock.config, server="vllm", reasoning_tags=["<r>", "</r>"])) as host:
        host.run(request("q", prefix=Prefix("<think>Hm.</think>So.")))
    assert bytes(mock.calls[-1][1]["prompt"]) == b"A<r>Hm.</r>So."


@pytest.mark.parametrize("sentencepiece", [False, True])
@pytest.mark.parametrize("prefix", ["Ada has 6", "\nAda has 6.\n\n", "<think>Ada"])
def test_a_prefix_gains_and_loses_no_character_at_the_prompts_end(mock, sentencepiece, prefix):
    from tests.support.models import sentencepiece_tokenizer, small_tokenizer

    tokenizer = (sentencepiece_tokenizer if sentencepiece else small_tokenizer)().backend_tokenizer
    prompt = tokenizer.encode("<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n\n").ids

    def decode(ids):
        return tokenizer.decode(ids, skip_special_tokens=False)

    mock.serve = vllm_routes(lambda text: tokenizer.encode(text).ids, decode, prompt)
    with hosted(replace(mock.config, server="vllm")) as host:
        host.run(request("q", prefix=Prefix(prefix)))
    sent = mock.calls[-1][1]["prompt"]
    assert sent[: len(prompt)] == prompt and decode(sent) == decode(prompt) + prefix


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


def test_a_word_that_only_resembles_the_key_is_shown():
    said = "max_tokens is too large for toke****c123"
    assert quote(said, "token-abc123") == "max_tokens is too large for [key]"


def test_reasoning_from_a_field_is_exported_in_the_served_models_own_tags(mock, tmp_path):
    from tests.support.families import FAMILIES  # It needs TRL, which the vLLM suite lacks.

    model = str(FAMILIES["gemma4"].save(tmp_path / "model"))
    mock.serve = lambda route, body: answer(reasoning="Add them.", content="It is 7.")
    url = f"http://127.0.0.1:{mock.server_port}/v1"
    endpoint = {"engine": "openai", "model": model, "base_url": url}
    with rollout.Session(generator=endpoint, strategy={"n": 1}, local=True) as session:
        run = session.solve([{"problem": "3 + 4?", "answer": 7}])
    rollout.export(run, format="sft", to=tmp_path / "sft.jsonl", model=model)
    written = json.loads((tmp_path / "sft.jsonl").read_text())["completion"]
    assert written == "<|channel>thought\nAdd them.\n<channel|>It is 7."


def with_choice(**fields):
    status, reply, headers = answer()
    reply["choices"][0] |= fields
    return status, reply, headers


def completed(words, tokens, finish="stop"):
    usage = {"prompt_tokens": 9, "completion_tokens": tokens}
    return 200, {"choices": [{"text": words, "finish_reason": finish}], "usage": usage}, {}


NO_ANSWERS = [
    *((answer(content=blank), EmptyReply) for blank in ("", None, " \n", [])),
    (answer(content=None, reasoning="Hm."), EmptyReply),
    (answer(content="<think>Hm.</think>\n"), EmptyReply),
    (answer(content=None, tool_calls=[{"id": "1"}]), EmptyReply),
    (completed("", 0, "length"), EmptyReply),
    (answer(content=None, refusal="I will not."), RequestError),
    (answer(content=[text("So 3"), {"type": "refusal", "refusal": "No."}]), RequestError),
    *((answer(reason), RequestError) for reason in ("refusal", "SAFETY", "sensitive")),
    (with_choice(native_finish_reason="RECITATION"), RequestError),
    (with_choice(content_filter_results={"hate": {"filtered": True}}), RequestError),
]


@pytest.mark.parametrize(("reply", "error"), NO_ANSWERS)
def test_an_empty_refused_or_filtered_reply_is_a_failure(mock, host, reply, error):
    mock.script.append(reply)
    with pytest.raises(error):
        host.run(request("q"))


def test_what_only_resembles_a_failure_is_an_answer(mock, host):
    mock.script += [
        answer("STOP", refusal=None),
        with_choice(native_finish_reason="odd", content_filter_results={"hate": {"filtered": 0}}),
        with_choice(native_finish_reason="MAX_TOKENS"),
        answer("length", content=None),
    ]
    assert [host.run(request("q")).finish for _ in range(4)] == ["stop", "stop", "length", "length"]


def test_an_empty_reply_to_the_first_call_stops_nothing(mock):
    mock.serve = lambda *_: answer(content="")
    build_generator(mock.config)
    assert len(mock.calls) == 1


def test_a_model_that_ends_a_prefix_at_once_is_told_from_a_lost_reply(mock):
    routes = vllm_routes(lambda text: list(text.encode()), lambda ids: bytes(ids).decode(), [65])
    replies = deque([answer(), completed("", 1), completed("", 0), completed("", 40)])
    mock.serve = lambda route, body: (
        replies.popleft() if route == "completions" else routes(route, body)
    )
    with hosted(replace(mock.config, server="vllm")) as host:
        asked = request("q", prefix=Prefix("It is 4.\n\n"))
        assert host.run(asked).finish == "stop"
        for _ in range(2):
            with pytest.raises(EmptyReply):
                host.run(asked)


@pytest.mark.parametrize("reply", [answer(content=""), answer(content=None, refusal="No.")])
def test_a_reply_with_no_answer_is_never_stored_and_a_resume_asks_again(mock, tmp_path, reply):
    file = write_rows(tmp_path / "in.jsonl", [{"problem": "3 + 4?", "answer": 7}])
    settings = [f"problems.path={file}", "strategy.n=1", "generator.engine=openai"]
    settings += ["generator.model=m", f"generator.base_url={mock.config.base_url}"]
    mock.serve = lambda _, body: reply if "3 + 4" in str(body) else answer()
    run = run_locally(tmp_path / "run", *settings)
    assert (len(run.failures()), len(run.table())) == (1, 0)
    mock.serve = lambda *_: answer(content="\\boxed{7}")
    run = run_locally(tmp_path / "run", *settings)
    assert (run.failures(), run.table()["correct"].to_pylist()) == ([], [True])


def one_problem(mock, tmp_path):
    file = write_rows(tmp_path / "in.jsonl", [{"problem": "3 + 4?", "answer": 7}])
    endpoint = ["generator.engine=openai", f"generator.base_url={mock.config.base_url}"]
    return [f"problems.path={file}", "generator.model=m", *endpoint]


@pytest.mark.parametrize(
    ("reply", "calls"), [(answer(content=None, reasoning="Hm."), 3), (answer("content_filter"), 1)]
)
def test_a_failed_reply_is_paid_for(mock, tmp_path, reply, calls):
    mock.serve = lambda _, body: reply if "3 + 4" in str(body) else answer()
    run = run_locally(tmp_path / "run", *one_problem(mock, tmp_path), "strategy.n=1")
    assert (len(run.failures()), run.status().spent_tokens) == (1, 3 * calls)


@pytest.mark.parametrize(
    "reply", [answer(content=None, refusal="No."), answer("content_filter", content="\\boxed{8}")]
)
def test_a_request_that_is_refused_again_gets_no_label_and_its_run_completes(mock, tmp_path, reply):
    seeds = []

    def serve(_, body):
        if "3 + 4" not in str(body):
            return answer()
        seeds.append(body["seed"])
        return reply if body["seed"] == seeds[0] else answer(content="\\boxed{7}")

    mock.serve = serve
    settings = [*one_problem(mock, tmp_path), "strategy.n=4"]
    assert run_locally(tmp_path / "run", *settings).status().state == "failed problems"
    run = run_locally(tmp_path / "run", *settings)
    assert (run.status().state, len(seeds)) == ("complete", 5)
    stored = run.table(["verdict", "correct", "generated_tokens"]).to_pylist()
    stored = sorted(tuple(row.values()) for row in stored)
    assert stored == [*[("correct", True, 3)] * 3, ("no_reply", None, 3)]
