"""Stored log-probabilities, against one plain pass of a real model over the stored ids."""

import os

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from rollout.context import stem
from rollout.store.journal import has_journal
from rollout.store.run import Run
from tests.support.local import execute, prepared, run_locally
from tests.support.models import tiny_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, context = tmp_path_factory.mktemp("model"), {"max_position_embeddings": 1024}
    return tiny_model(folder, settings=context, sentencepiece=True, bos=True)


def settings(model, *more):
    return (
        *("problems.path=builtin:arithmetic", "problems.limit=1", f"generator.model={model}"),
        *("generator.engine=transformers", "generator.dtype=float32", "generator.logprobs=3"),
        *("generator.max_tokens=40", "generator.temperature=0.8", "generator.top_k=50", *more),
    )


async def in_parts(ctx, cfg):
    """A search whose steps end anywhere, also within a character."""
    nodes = [ctx.root]
    while growing := [node for node in nodes if not node.finished]:
        nodes = await ctx.extend(growing[0], 3, steps=None, tokens=7)
        if len(ctx.samples) > 6 and "TEST_FAILS_LATE" in os.environ:
            raise ValueError("not this time")
    return nodes


def check(run, model):
    plain, tokenizer = (
        AutoModelForCausalLM.from_pretrained(model),
        AutoTokenizer.from_pretrained(model),
    )
    rows = run.table().to_pylist()
    assert rows and run.failures() == []
    for row in rows:
        prompt, ids = row["prompt_token_ids"], row["token_ids"]
        asked = tokenizer.apply_chat_template(
            row["prompt"], add_generation_prompt=True, tokenize=False
        )
        assert prompt == tokenizer.encode(asked, add_special_tokens=False)
        assert len(ids) == row["length_tokens"]
        with torch.inference_mode():
            expected = plain(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
        expected, top = expected.log_softmax(-1), torch.tensor(row["top_logprobs"])
        assert (expected[range(len(ids)), ids] - torch.tensor(row["logprobs"])).abs().max() < 1e-3
        assert (expected.gather(1, torch.tensor(row["top_token_ids"])) - top).abs().max() < 1e-3
        assert (expected.topk(3).values - top).abs().max() < 1e-3
    return rows


def test_whole_samples(model, tmp_path):
    assert len(check(run_locally(tmp_path, *settings(model, "strategy.n=3")), model)) == 3


def test_a_beam_search(model, tmp_path):
    search = ("strategy.name=beam", "strategy.n=4", "strategy.width=2", "steps.separator=a")
    run = run_locally(tmp_path, *settings(model, *search, "verifier.engine=simulated"))
    assert any(row["parent_id"] for row in check(run, model))


def test_a_search_that_shares_its_tokens_and_is_resumed(model, tmp_path, monkeypatch):
    monkeypatch.setattr(stem, "SHARED_FROM", 8)
    search = settings(model, f"strategy.name={__name__}:in_parts")
    with monkeypatch.context() as patch:
        patch.setenv("TEST_FAILS_LATE", "1")
        execute(prepared(tmp_path, *search))
    before = Run(tmp_path).status()
    assert before.problems_done == 0 and has_journal(Run(tmp_path).folder)

    run = run_locally(tmp_path, *search)
    rows = check(run, model)
    assert max(row["sample_id"].count(".") for row in rows) > 3
    assert run.status().spent_tokens == run.status().generated_tokens > before.spent_tokens > 0
