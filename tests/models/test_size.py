import json

import pytest

from rollout.config.model import ModelConfig
from rollout.models.size import memory_needed
from tests.support.card.shapes import QWEN3_8B

EXPERTS = {"hidden_size": 2048, "num_hidden_layers": 48, "num_key_value_heads": 4}
QWEN3_30B = QWEN3_8B | EXPERTS | {"num_experts": 128, "moe_intermediate_size": 768}


@pytest.mark.parametrize(
    ("settings", "keys", "weights_gb"),
    [
        (QWEN3_8B, {}, 16.4),
        ({"text_config": QWEN3_8B}, {}, 16.4),
        (QWEN3_8B, {"quantization": "fp8"}, 9.4),
        (QWEN3_8B | {"quantization_config": {"quant_method": "awq", "bits": 4}}, {}, 6.1),
        (QWEN3_30B, {}, 61.1),
    ],
)
def test_the_need_is_the_published_weights_and_a_few_gb(settings, keys, weights_gb, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    (tmp_path / "model.safetensors").write_bytes(b"")
    spare = memory_needed(ModelConfig(str(tmp_path), **keys)) / 1e9 - weights_gb
    assert 4.5 < spare < 6
