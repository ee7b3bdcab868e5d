"""What Rollout assumes of vLLM beyond its public API, where no whole run would notice a change."""

from pathlib import Path

import pytest

from rollout.config.generator import GeneratorConfig
from rollout.models.vllm import engine_arguments, failures, private
from tests.support import card
from tests.support.card.shapes import shaped_model

pytestmark = pytest.mark.official


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("config/compilation.py", ["exceeds available Mamba cache ", 'f"blocks ({']),
        ("v1/core/kv_cache_planning.py", ["the estimated maximum model length is {"]),
        ("v1/core/kv_cache_planning.py", ["No available memory for the cache blocks"]),
        ("v1/core/kv_cache_planning.py", ["Cannot auto-fit max_model_len"]),
        ("v1/worker/utils.py", ["Free memory on device"]),
        ("v1/worker/gpu_worker.py", ["Error in memory profiling"]),
    ],
)
def test_vllm_still_words_its_failures_as_we_read_them(file, words):
    import vllm

    source = (Path(vllm.__file__).parent / file).read_text()
    assert all(word in source for word in words)
    assert words[0].strip(" {") in Path(failures.__file__).read_text()


@pytest.mark.parametrize(("gib", "batch", "prefill"), [(79.6, 1024, 16_384), (22.5, 256, 8192)])
def test_the_batch_and_the_prefill_are_vllms_own_for_the_card(
    gib, batch, prefill, tmp_path, monkeypatch
):
    card.plug_in(monkeypatch, gib=gib)
    config = GeneratorConfig(shaped_model(tmp_path), gpus=1)
    settled = private.engine_config(engine_arguments(config, tmp_path, on_cpu=False))
    scheduler = settled.scheduler_config
    assert (scheduler.max_num_seqs, scheduler.max_num_batched_tokens) == (batch, prefill)
    assert settled.cache_config.gpu_memory_utilization is None


def test_the_argument_that_skips_vision_towers_is_set_and_allows_no_image(tmp_path, monkeypatch):
    """A vision model's own class needs torchvision, which this environment lacks."""
    from vllm import AsyncEngineArgs
    from vllm.config import MultiModalConfig

    card.plug_in(monkeypatch)
    arguments = AsyncEngineArgs(**engine_arguments(GeneratorConfig(), tmp_path, on_cpu=False))
    limits = MultiModalConfig(language_model_only=arguments.language_model_only)
    assert limits.get_limit_per_prompt("image") == 0
