import functools
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModel

from rollout.errors import UsageError
from rollout.models.forward import PACKABLE, BatchRow, Forward
from rollout.models.prefix_cache import PrefixCache

SHAPE = {
    "vocab_size": 32,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.2,
}
MIXED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
EXTRAS = {
    **dict.fromkeys(["gemma2", "gemma3_text", "olmo3"], MIXED),
    **dict.fromkeys(["mistral", "mixtral", "phi3"], {"sliding_window": 5}),  # noqa: RUF024
    **dict.fromkeys(["qwen2", "qwen3", "smollm3"], MIXED | {"use_sliding_window": True}),
    "gpt_oss": MIXED | {"num_local_experts": 4},
    "qwen2_moe": EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16},
    "qwen3_moe": EXPERTS | {"num_experts": 4, "use_sliding_window": True, "sliding_window": 5},
}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
WHOLE = {
    "bloom": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 20},
}


def backbone(kind, **extras):
    torch.manual_seed(0)
    return AutoModel.from_config(AutoConfig.for_model(kind, **SHAPE | extras)).eval()


llama = functools.cache(lambda: backbone("llama"))


def check(model, forward, rows):
    before = forward.computed_tokens
    readings = forward.read(rows)
    for row, reading in zip(rows, readings, strict=True):
        with torch.inference_mode():
            plain = model(torch.tensor([row.ids])).last_hidden_state[0, list(row.reads)]
        torch.testing.assert_close(reading.hidden, plain, atol=1e-4, rtol=0)
    assert sum(reading.computed for reading in readings) == forward.computed_tokens - before
    assert forward.cache.bytes <= forward.cache.max_bytes


def rounds():
    """A growing tree, of which every row also asks for a position that it has passed."""
    rng = random.Random(0)
    texts = [(3, 4, 5), (6, 7)]
    for _ in range(4):
        parents = rng.choices(texts, k=4)
        texts = [ids + tuple(rng.choices(range(3, 32), k=rng.randint(3, 9))) for ids in parents]
        yield [BatchRow(ids, (1, len(ids) - 1)) for ids in texts]


@pytest.mark.parametrize("kind", sorted(PACKABLE))
def test_packed_passes_equal_plain_ones_also_beyond_a_sliding_window(kind):
    model = backbone(kind, **EXTRAS.get(kind, {}))
    forward = Forward(model, PrefixCache(10**6), pass_tokens=16)
    assert forward.incremental
    for rows in rounds():
        check(model, forward, rows)
    assert forward.padding_tokens == 0


@pytest.mark.parametrize("kind", WHOLE)
def test_a_model_whose_cache_cannot_be_shared_reads_whole_texts(kind):
    model = backbone(kind, **WHOLE[kind])
    forward = Forward(model, PrefixCache(10**6))
    assert not forward.incremental
    for rows in rounds():
        check(model, forward, rows)
    assert forward.padding_tokens <= 0.25 * forward.computed_tokens


def test_an_encoder_is_refused():
    with pytest.raises(UsageError, match="bert is an encoder"):
        Forward(backbone("bert"), PrefixCache(0))


@st.composite
def random_rows(draw):
    ids = tuple(draw(st.lists(st.integers(3, 4), min_size=1, max_size=14)))
    reads = draw(st.sets(st.integers(0, len(ids) - 1), min_size=1, max_size=3))
    return BatchRow(ids, tuple(sorted(reads)))


@settings(max_examples=40)
@given(
    st.lists(st.lists(random_rows(), max_size=5), max_size=3),
    st.sampled_from([0, 2000, 10**6]),
    st.sampled_from([1, 5, 64]),
)
def test_no_bound_or_batch_changes_a_reading(batches, max_bytes, pass_tokens):
    forward = Forward(llama(), PrefixCache(max_bytes), pass_tokens)
    for rows in batches:
        check(llama(), forward, rows)


@pytest.mark.parametrize("pass_tokens", [4, 512])
def test_rows_of_one_batch_share_their_tokens_even_with_no_cache(pass_tokens):
    forward = Forward(llama(), PrefixCache(0), pass_tokens)
    rows = [
        BatchRow((problem,) * 20 + (step,) * 3, (22,)) for step in (5, 6, 7) for problem in (3, 4)
    ]
    check(llama(), forward, rows)
    assert forward.computed_tokens == 2 * 20 + 6 * 3


def test_a_long_text_goes_through_in_bounded_passes():
    model, widths = backbone("llama"), []
    model.embed_tokens.register_forward_hook(lambda _, ids, __: widths.append(ids[0].shape[1]))
    ids = tuple(random.Random(0).choices(range(3, 32), k=2000))
    check(model, Forward(model, PrefixCache(0)), [BatchRow(ids, (511, 512, 1999))])
    assert widths[:-1] == [512, 512, 512, 464]


def test_the_keys_and_values_of_a_row_are_the_models_own():
    forward = Forward(llama(), PrefixCache(0), pass_tokens=4)
    rows = next(rounds())
    for row, reading in zip(rows, forward.read(rows, with_kv=True), strict=True):
        layers = llama()(torch.tensor([row.ids]), use_cache=True)[1].layers
        plain = torch.stack([torch.cat([layer.keys, layer.values]) for layer in layers])
        torch.testing.assert_close(reading.kv, plain, atol=1e-4, rtol=0)


def test_one_rows_overflow_spoils_neither_its_neighbours_nor_the_cache():
    model = backbone("llama")
    model.embed_tokens.weight.data[9] = torch.inf
    forward = Forward(model, PrefixCache(10**6))
    sound = BatchRow((3, 4, 5), (2,))
    first, second = forward.read([sound, BatchRow((3, 9, 5), (2,))])
    assert first.hidden.isfinite().all()
    assert not second.hidden.isfinite().any()
    check(model, forward, [sound])


def test_a_failed_pass_leaves_the_cache_usable():
    forward = Forward(llama(), PrefixCache(10**6))
    with pytest.raises(IndexError):
        forward.read([BatchRow((3, 4, 999), (2,))])
    check(llama(), forward, [BatchRow((3, 4, 5), (2,))])
