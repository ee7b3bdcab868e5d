import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from rollout.config.model import ModelConfig
from rollout.errors import UsageError
from rollout.models import loading, machine
from rollout.models.settings import longest_context
from rollout.models.vllm import engine_arguments
from tests.support.models import tiny_model


def test_a_replica_without_a_gpu_leaves_visible_ones_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert loading.pick_device(ModelConfig(gpus=0)).type != "cuda"
    assert loading.pick_device(ModelConfig(gpus=0.5)).type == "cuda"


def test_rays_thread_limit_is_ignored_and_the_users_is_not(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    unlimited = machine.cores()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert machine.cores() == unlimited
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert machine.cores() == 3


def test_a_head_that_would_be_random_is_refused(tmp_path):
    config = ModelConfig(tiny_model(tmp_path, sentencepiece=True))
    with pytest.raises(UsageError, match=r"no weights for score\.weight"):
        loading.load_model(AutoModelForSequenceClassification, config, tmp_path)


def test_models_that_load_at_once_keep_their_tied_heads(tmp_path):
    config = ModelConfig(tiny_model(tmp_path, settings={"tie_word_embeddings": True}))

    def load(_):
        return loading.load_model(AutoModelForCausalLM, config, tmp_path)

    with ThreadPoolExecutor(4) as threads:
        models = list(threads.map(load, range(24)))
    assert all(model.lm_head.weight is model.model.embed_tokens.weight for model in models)


def test_vllm_takes_its_share_of_a_gpu_and_no_gpu_from_ray(tmp_path):
    shared = engine_arguments(ModelConfig(gpus=0.5), tmp_path, on_cpu=False)
    wide = engine_arguments(ModelConfig(gpus=4, tensor_parallel=4), tmp_path, on_cpu=False)
    assert shared["gpu_memory_utilization"] == 0.45
    assert "gpu_memory_utilization" not in wide
    assert (wide["tensor_parallel_size"], wide["distributed_executor_backend"]) == (4, "mp")


@pytest.mark.parametrize(
    ("native", "keys", "settings", "dtype"),
    [
        (True, {}, {}, "bfloat16"),
        (False, {}, {}, "float32"),
        (False, {"dtype": "bfloat16"}, {}, "bfloat16"),
        (False, {"quantization": "awq"}, {}, "bfloat16"),
        (False, {}, {"quantization_config": {"quant_method": "awq"}}, "bfloat16"),
    ],
)
def test_vllm_does_not_emulate_bfloat16(monkeypatch, tmp_path, native, keys, settings, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    (tmp_path / "config.json").write_text(json.dumps(settings))
    assert engine_arguments(ModelConfig(**keys), tmp_path, on_cpu=True)["dtype"] == dtype


YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 100}


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({"n_positions": 100}, 100),
        ({"text_config": {"max_position_embeddings": 100}}, 100),
        ({"max_position_embeddings": 100, "rope_scaling": YARN}, 400),
        ({"max_position_embeddings": 100, "rope_scaling": YARN | {"type": "llama3"}}, 100),
        ({}, None),
    ],
)
def test_longest_context(tmp_path, settings, length):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    assert longest_context(tmp_path) == length
