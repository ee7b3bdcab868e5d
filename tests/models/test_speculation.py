import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from rollout.config.fingerprint import identity
from rollout.config.generator import GeneratorConfig
from rollout.errors import EngineError
from rollout.models.vllm.speculation import methods, start_speculating

ON = GeneratorConfig("m", speculation=True)
HEAD = {"num_hidden_layers": 61, "num_nextn_predict_layers": 1}


def checkpoint(folder, settings, weight):
    (folder / "config.json").write_text(json.dumps(settings))
    save_file({weight: np.zeros(1)}, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("settings", "weight", "expected"),
    [
        ({"num_hidden_layers": 36}, "lm_head.weight", ["suffix"]),
        (HEAD, "model.layers.61.eh_proj.weight", ["mtp", "suffix"]),
        (HEAD, "model.layers.60.mlp.gate.weight", ["suffix"]),
        ({"text_config": {"mtp_num_hidden_layers": 1}}, "mtp.fc.weight", ["mtp", "suffix"]),
        ({"num_hidden_layers": 48}, "mtp.fc.weight", ["mtp", "suffix"]),
        ({"num_hidden_layers": 4}, "vision_tower.encoder.layers.4.mlp.weight", ["suffix"]),
    ],
)
def test_a_head_is_used_only_if_its_weights_are_there(tmp_path, settings, weight, expected):
    assert methods(ON, checkpoint(tmp_path, settings, weight)) == expected


def test_it_is_off_by_default_and_yields_to_engine_args_and_may_change_on_resume(tmp_path):
    own = GeneratorConfig("m", speculation=True, engine_args={"speculative_config": {}})
    assert methods(GeneratorConfig("m"), tmp_path) == methods(own, tmp_path) == []
    assert identity(ON) == identity(GeneratorConfig("m"))


def test_min_p_turns_it_off(tmp_path, caplog):
    assert methods(GeneratorConfig("m", speculation=True, min_p=0.1), tmp_path) == []
    assert "min_p" in caplog.text


@pytest.mark.parametrize("accepted", ["mtp", "suffix", None])
def test_each_refusal_is_logged_and_the_next_method_is_tried(tmp_path, caplog, accepted):
    tried = []

    def start(arguments):
        tried.append(arguments.get("speculative_config", {}).get("method"))
        if tried[-1] != accepted:
            raise EngineError("not this one")

    start_speculating(ON, checkpoint(tmp_path, HEAD, "mtp.fc.weight"), start)
    order = ["mtp", "suffix", None]
    assert tried == order[: order.index(accepted) + 1]
    assert caplog.text.count("not this one") == len(tried) - 1
