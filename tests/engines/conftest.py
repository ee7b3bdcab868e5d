"""One engine of each kind, shared by the tests, because vLLM takes a minute to start."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from http.client import HTTPConnection

import pytest

from rollout.config.generator import GeneratorConfig
from rollout.config.simulation import SimulatedGeneratorConfig
from rollout.models.files import fetch
from tests.support import card
from tests.support.engines import hosted
from tests.support.models import SMALL_MODEL, tiny_model

CONTEXT = 512


def small(engine, **keys):
    return GeneratorConfig(SMALL_MODEL, engine=engine, context_length=CONTEXT, **keys)


@pytest.fixture(scope="session")
def on_simulated():
    with hosted(
        small("simulated", simulation=SimulatedGeneratorConfig(token_seconds=0.015))
    ) as host:
        yield host


@pytest.fixture(scope="session")
def on_transformers():
    with hosted(small("transformers")) as host:
        yield host


@pytest.fixture(scope="session")
def on_vllm():
    with hosted(small("vllm")) as host:
        yield host


@pytest.fixture(scope="session")
def tiny_thinker(tmp_path_factory):
    """A float32 model with random weights, whose template opens the reasoning."""
    folder = tmp_path_factory.mktemp("thinker")
    return tiny_model(folder, sentencepiece=True, thinking=True, bos=True)


@pytest.fixture(scope="session")
def exact_on_transformers(tiny_thinker):
    with hosted(GeneratorConfig(tiny_thinker, engine="transformers", dtype="float32")) as host:
        yield host


@pytest.fixture(scope="session")
def exact_on_vllm(tiny_thinker):
    """It also asks for speculation, which the CPU build refuses."""
    keys = {"dtype": "float32", "logprobs": 30, "speculation": True}
    with hosted(GeneratorConfig(tiny_thinker, engine="vllm", **keys)) as host:
        yield host


@pytest.fixture(scope="session")
def on_official(tmp_path_factory):
    """The official vLLM on the simulated card, whose model has one thing that it knows."""
    known = {"problem": "what is the capital of France?", "completions": ["It is Paris."]}
    traces = tmp_path_factory.mktemp("card") / "traces.jsonl"
    traces.write_text(json.dumps(known))
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            card.plug_in(patch, traces=traces, speed=0.1)
            host = stack.enter_context(hosted(small("vllm", gpus=1)))
        yield host


@pytest.fixture(scope="session")
def vllm_server(tmp_path_factory):
    """vLLM's server on loopback. It gives the config of an endpoint that needs a key."""
    from tests.support.s3 import free_port  # pytest must be the first to import its plugin.

    port, key = free_port(), "key-of-the-test-server"
    command = [
        # What `vllm serve` runs. The CPU build's command fails to look up its own version.
        *(sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry"),
        f"--model={fetch(small('vllm'))}",
        *("--host=127.0.0.1", f"--port={port}", f"--served-model-name={SMALL_MODEL}"),
        *(f"--max-model-len={CONTEXT}", "--enforce-eager", "--dtype=bfloat16", "--block-size=32"),
        *("--no-enable-chunked-prefill", "--max-num-batched-tokens=4096"),
    ]
    environment = os.environ | {
        "VLLM_API_KEY": key,
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
    }
    log = tmp_path_factory.mktemp("vllm") / "server.log"
    with log.open("w") as output, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_SERVER_KEY", key)
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            while not answers(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.5)
            url = f"http://127.0.0.1:{port}/v1"
            yield GeneratorConfig(
                SMALL_MODEL, engine="openai", base_url=url, api_key_env="TEST_SERVER_KEY"
            )
        finally:
            server.terminate()
            server.wait(60)


def answers(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=2)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.fixture(scope="session")
def on_endpoint(vllm_server):
    with hosted(replace(vllm_server, server="vllm")) as host:
        yield host
