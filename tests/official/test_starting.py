"""A model starts on an ordinary card with default settings, or the user is told why not."""

import logging
import re

import pytest

from rollout.config.generator import GeneratorConfig
from rollout.errors import RequestError
from rollout.store.run import Run
from tests.support import card
from tests.support.card.shapes import shaped_model
from tests.support.cluster import rollout
from tests.support.engines import hosted, request
from tests.support.models import tiny_model

pytestmark = pytest.mark.official

PROBLEMS = ("problems.path=builtin:arithmetic", "problems.limit=2", "strategy.n=2")


def test_an_8b_model_runs_on_24_gb_and_its_context_is_recorded(tmp_path):
    model = shaped_model(tmp_path / "model")
    settings = (*PROBLEMS, f"generator.model={model}", f"output={tmp_path}/run")
    done = rollout("run", *settings, env=card.environment(gib=22.5, speed=100))
    assert done.returncode == 0, done.stderr

    status = Run(tmp_path / "run").status()
    assert (status.state, status.solutions) == ("complete", 4)
    assert 16_384 < status.contexts["generator"] < 40_960
    assert len(re.findall(r"holds about [\d,]+ of the model's 40,960 tokens", done.stderr)) == 1


def test_on_16_gb_one_message_has_the_cause_and_the_cure_and_the_log_is_saved(tmp_path):
    model = shaped_model(tmp_path / "model")
    settings = (*PROBLEMS, f"generator.model={model}", f"output={tmp_path}/run")
    done = rollout("run", *settings, env=card.environment(gib=15))
    assert done.returncode != 0

    [message] = [line for line in done.stderr.splitlines() if "too little memory" in line]
    assert "CUDA out of memory" in message
    assert message.endswith("try generator.quantization=fp8 or generator.tensor_parallel=2")
    [log] = (tmp_path / "run").rglob("*.*")
    assert str(log) in done.stderr
    assert "Traceback" in log.read_text()


def test_with_no_gpu_auto_takes_transformers_and_vllm_is_refused(tmp_path):
    model = tiny_model(tmp_path / "model")
    settings = (*PROBLEMS, f"generator.model={model}", "generator.max_tokens=4")
    done = rollout("run", *settings, f"output={tmp_path}/run")
    assert done.returncode == 0, done.stderr
    assert Run(tmp_path / "run").config["generator"]["engine"] == "transformers"

    refused = rollout("run", *settings, "generator.engine=vllm", f"output={tmp_path}/other")
    assert refused.returncode == 2 and "generator.engine: this vLLM needs a GPU" in refused.stderr


def test_a_hybrid_model_gets_the_batch_that_fits_and_a_small_card_cuts_nothing(
    tmp_path, monkeypatch, caplog
):
    card.plug_in(monkeypatch, gib=18.4, speed=100)
    model = shaped_model(tmp_path, simulated_state_blocks=100)
    with caplog.at_level(logging.WARNING), hosted(GeneratorConfig(model, gpus=1)) as host:
        capacity = host.generator.capacity
        assert capacity.requests == 90 and capacity.context < 2000
        assert "a longer solution will fail its problem" in caplog.text

        nearly_full = "word " * (capacity.context - 20)
        assert host.run(request(nearly_full, max_tokens=3)).finish == "length"
        for text in (nearly_full, nearly_full * 2):
            with pytest.raises(RequestError, match="tokens that this GPU holds") as caught:
                host.run(request(text))
            assert caught.type is RequestError, "an overflow would be taken for the model's own"
