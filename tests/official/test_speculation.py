"""The arguments of `generator.speculation`, against vLLM's own config classes."""

import pytest
import torch
import transformers
from safetensors.torch import save_file

from rollout.config.generator import GeneratorConfig
from rollout.models.vllm import private
from rollout.models.vllm.arguments import engine_arguments
from rollout.models.vllm.process import prepare_environment
from rollout.models.vllm.speculation import methods, speculative_config
from tests.support import card
from tests.support.card.shapes import shaped_model

pytestmark = pytest.mark.official


def with_mtp_head(folder):
    shaped_model(folder)
    config = transformers.Glm4MoeConfig(
        architectures=["Glm4MoeForCausalLM"], dtype="bfloat16", num_nextn_predict_layers=1
    )
    config.save_pretrained(folder)
    name = f"model.layers.{config.num_hidden_layers}.eh_proj.weight"
    save_file({name: torch.zeros(1)}, folder / "model.safetensors")


@pytest.mark.parametrize(("save", "method"), [(shaped_model, "suffix"), (with_mtp_head, "mtp")])
def test_vllm_accepts_them_and_drafts_fewer_as_the_batch_grows(tmp_path, monkeypatch, save, method):
    card.plug_in(monkeypatch)
    prepare_environment()
    from vllm.v1.spec_decode.dynamic.utils import build_dynamic_sd_schedule_lookup

    save(tmp_path)
    fp8 = {"kv_cache_dtype": "fp8"}
    config = GeneratorConfig(str(tmp_path), gpus=1, speculation=True, engine_args=fp8)
    assert methods(config, tmp_path)[0] == method
    arguments = engine_arguments(config, tmp_path, on_cpu=False)
    settled = private.engine_config(arguments | {"speculative_config": speculative_config(method)})
    found = settled.speculative_config
    assert (found.method, found.rejection_sample_method) == (method, "standard")
    schedule = found.num_speculative_tokens_per_batch_size
    drafts = build_dynamic_sd_schedule_lookup(schedule, 1024, found.num_speculative_tokens)
    assert [drafts[batch] for batch in (1, 64, 100, 200, 1024)] == [3, 3, 2, 1, 0]
