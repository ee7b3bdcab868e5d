import random
from dataclasses import replace
from functools import partial

import pytest
import torch
from transformers import AutoModelForCausalLM

from rollout.config.generator import GeneratorConfig
from rollout.core.generation import Prefix, Sampling
from rollout.engines.transformers.generator import TransformersGenerator
from rollout.engines.transformers.packing import pack_weights
from rollout.engines.transformers.sampler import Draw, sample, seeded
from rollout.errors import EngineDied, RequestError, UsageError
from rollout.models.chat import ChatTokenizer
from rollout.models.forward import PACKABLE
from tests.support.engines import extended, hosted, numbers, request
from tests.support.models import tiny_model

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
MIXED = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
SLIDING = {"sliding_window": 8, "use_sliding_window": True}
SETTINGS = {
    "gemma2": MIXED | {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 2.0},
    "gemma3_text": MIXED,
    "gpt_oss": MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "granite": {"logits_scaling": 4.0},
    "mistral": SLIDING,
    "mixtral": SLIDING,
    "olmo3": MIXED,
    "phi3": SLIDING,
    "qwen2": MIXED | SLIDING,
    "qwen2_moe": MIXED | SLIDING | EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3": MIXED | SLIDING,
    "qwen3_moe": SLIDING | EXPERTS,
}
TOKEN_BYTES = 2 * 2 * 32 * 4


def tiny(folder, architecture="llama", **settings):
    model = tiny_model(folder, architecture, settings=settings, sentencepiece=True, bos=True)
    return GeneratorConfig(model, engine="transformers", dtype="float32")


def bounded(tokens):
    return partial(TransformersGenerator, max_bytes=tokens * TOKEN_BYTES)


@pytest.mark.parametrize("architecture", sorted(PACKABLE))
def test_greedy_output_equals_generate(tmp_path, architecture):
    config = tiny(tmp_path, architecture, **SETTINGS.get(architecture, {}))
    # The second row moves to a wider shelf, and the rows leave at different steps.
    requests = [
        request("x" * size, max_tokens=new, repetition_penalty=1.3)
        for size, new in [(1, 6), (105, 16), (150, 10)]
    ]
    with hosted(config) as host:
        completions = host.run_all(requests)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tmp_path), ChatTokenizer(tmp_path)
    for each, completion in zip(requests, completions, strict=True):
        prompt = torch.tensor([tokenizer.render(each.messages).ids])
        expected = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=each.sampling.max_tokens,
            repetition_penalty=1.3,
        )[0, prompt.shape[1] :].tolist()
        assert numbers(completion.ids) == [i for i in expected if i not in tokenizer.end_ids]


def test_samples_depend_on_neither_neighbours_nor_memory(tmp_path):
    config, rng = tiny(tmp_path), random.Random(0)
    requests = [
        request("ab" * rng.choice([1, 50, 110]), seed, None, 1.0, max_tokens=rng.randint(1, 50))
        for seed in range(16)
    ]
    with hosted(replace(config, max_requests=1)) as host:
        alone = [completion.ids for completion in host.run_all(requests)]
    for tokens in 100_000, 1000, 10:
        with hosted(config, bounded(tokens)) as host:
            assert [completion.ids for completion in host.run_all(requests)] == alone


def test_memory_stays_within_its_bound(tmp_path):
    with hosted(tiny(tmp_path), bounded(1500)) as host:
        batch, held = host.generator._loop.batch, []
        step = batch.step
        batch.step = lambda tokens: held.append((batch.tokens, len(tokens))) or step(tokens)
        host.run_all(request("x" * 100, seed, None, 1.0, max_tokens=30) for seed in range(12))
        assert max(held)[0] <= host.generator.capacity.tokens == 1000
        assert max(rows for _, rows in held) > 1 and batch.tokens == 0


def test_a_shared_prompt_is_read_once_and_so_is_each_step(tmp_path):
    with hosted(tiny(tmp_path)) as host:
        before = host.generator.progress
        steps = host.run_all(request("x" * 99, s, None, 1.0, max_new_tokens=5) for s in range(8))
        steps += host.run_all(
            request("x" * 99, prefix=extended(Prefix(), step), max_new_tokens=5) for step in steps
        )
        generated = sum(step.generated_tokens for step in steps)
        assert host.generator.progress - before == steps[0].prompt_tokens - 1 + generated
        assert sum(s.prompt_tokens - s.cached_tokens for s in steps) == steps[0].prompt_tokens + 15


def test_an_overflow_fails_its_own_request_only(tmp_path):
    config = tiny(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    model.get_input_embeddings().weight.data[ChatTokenizer(tmp_path).encode_markup("!")] = torch.inf
    model.save_pretrained(tmp_path)
    with hosted(config) as host:
        expected = host.run(request("a", max_tokens=5)).ids
        doomed, neighbour = host.start(request("aaaa!aaaa")), host.start(request("a", max_tokens=5))
        with pytest.raises(RequestError, match="not finite"):
            doomed.result(60)
        assert neighbour.result(60).ids == expected == host.run(request("a", max_tokens=5)).ids


def test_a_failed_step_is_the_death_of_the_engine(tmp_path):
    with hosted(tiny(tmp_path)) as host:
        host.generator._loop.batch.step = lambda tokens: 1 / 0
        for _ in range(2):
            with pytest.raises(EngineDied, match="ZeroDivisionError"):
                host.run(request("a"))


DYNAMIC = {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}


@pytest.mark.parametrize(("architecture", "settings"), [("mamba", {}), ("llama", DYNAMIC)])
def test_a_model_whose_cache_cannot_be_shared_is_refused(tmp_path, architecture, settings):
    with pytest.raises(UsageError, match=r'cannot run .*; use "vllm"'):
        TransformersGenerator(tiny(tmp_path, architecture, **settings))


def test_packed_weights_give_the_same_logits(tmp_path):
    tiny(tmp_path, "qwen2")
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    with torch.inference_mode():
        expected = model(ids := torch.arange(20)[None]).logits
        pack_weights(model)
        torch.testing.assert_close(model(ids).logits, expected, atol=0.1, rtol=0)


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(1.0), [0.1, 0.4, 0.2, 0.3]),
        (Sampling(0.5), [0.01, 0.16, 0.04, 0.09]),
        (Sampling(1.0, top_k=3), [0, 0.4, 0.2, 0.3]),
        (Sampling(1.0, top_p=0.6), [0, 0.4, 0, 0.3]),
        (Sampling(1.0, top_k=2, top_p=0.5), [0, 1, 0, 0]),
        (Sampling(1.0, min_p=0.6), [0, 0.4, 0, 0.3]),
        (Sampling(1.0, repetition_penalty=2.0), [0.1, 0.16, 0.2, 0.3]),
    ],
)
def test_sampled_frequencies(sampling, expected):
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log().repeat(4000, 1)
    tokens = sample(logits, [Draw(sampling, [1], seeded(seed << 32)) for seed in range(4000)])
    shares = [tokens.count(token) / 4000 for token in range(4)]
    assert shares == pytest.approx([share / sum(expected) for share in expected], abs=0.025)
    assert [share == 0 for share in shares] == [share == 0 for share in expected]


def test_a_wide_nucleus():
    draws = [Draw(Sampling(1.0, top_p=0.5), [], seeded(seed)) for seed in range(500)]
    assert 950 < max(sample(torch.linspace(0, -0.001, 2000).repeat(500, 1), draws)) <= 1000
