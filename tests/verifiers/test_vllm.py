import asyncio
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from rollout.config.verifier import VerifierConfig
from rollout.core.scoring import ScoreRequest
from rollout.errors import UsageError
from rollout.verifiers import build_verifier, resolve_verifier
from rollout.verifiers.vllm_reader import one_pass_is_cheaper
from tests.support.reports import write_rows
from tests.support.toy import byte_model, train_here
from tests.support.verifiers import scores_of
from tests.verifiers.trees import search

BLOCK, WINDOW = 32, 512
TRITON_SITE = Path(__file__).parents[1] / "support" / "triton_site"


@pytest.mark.vllm
def test_a_trained_verifier_needs_only_its_path_and_reads_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
    problem, steps = "Count. " * 20, ["one " * 10, "two " * 10, "three"]
    row = {"prompt": problem, "completions": steps, "labels": [True, False, True]}
    data, trained = write_rows(tmp_path / "rows.jsonl", [row]), tmp_path / "trained"
    quickly = ("training.steps=20", "training.batch_size=1", "training.learning_rate=0.003")
    train_here(trained, byte_model(tmp_path / "base"), data, *quickly)
    assert resolve_verifier(VerifierConfig(str(trained))).engine == "vllm"

    solutions = [(problem, [step.strip() for step in steps])]
    [served], [plain] = (scores_of(trained, solutions, engine=e) for e in ("auto", "transformers"))
    assert served.step_scores == pytest.approx(plain.step_scores, abs=1e-3)
    assert served.step_scores[1] < served.step_scores[0] - 0.1
    assert served.tokens <= plain.tokens + 2 * BLOCK


@pytest.mark.vllm
@pytest.mark.parametrize("format", ["math_shepherd", "qwen_prm", "trl"])
def test_each_route_agrees_with_transformers_and_reads_from_the_cache(
    format, folder_of, verifier_of, monkeypatch
):
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
    keys = {"engine": "vllm", "dtype": "float32", "context_length": WINDOW}
    verifier = build_verifier(resolve_verifier(VerifierConfig(folder_of(format), **keys)))
    plain = verifier_of(format)
    fixed = len(plain.format.encode("Count.", ("1",)).ids) - 1
    edges = [ScoreRequest("Count.", ("1" * (WINDOW - fixed + extra),)) for extra in (-1, 0, 1)]

    async def scenario():
        try:
            scored = await search(verifier, depth=12)
            again = ScoreRequest("Another problem.", scored[-1][0].steps)
            scored.append((again, await verifier.run(again)))
            scored.append((again, await verifier.run(again)))  # Its steps are now in the cache.
            statuses = [(await verifier.run(edge)).status for edge in edges]
        finally:
            await verifier.close()
        return scored, statuses, await asyncio.gather(*(plain.run(r) for r, _ in scored))

    scored, statuses, expected = asyncio.run(scenario())
    for (request, result), wanted in zip(scored, expected, strict=True):
        assert result.step_scores == pytest.approx(wanted.step_scores, abs=1e-3)
        reads = (-1, *plain.format.encode(request.problem, request.steps).reads)
        new = reads[-1] - reads[len(request.known)]
        assert result.tokens <= new + BLOCK * (len(request.steps) - len(request.known))
    if format != "math_shepherd":  # The CPU build refuses one pass over a language model.
        request, whole = scored[-2]
        assert whole.tokens <= len(plain.format.encode(request.problem, request.steps).ids)
    assert sum(r.cached_tokens for _, r in scored) > 2 * sum(r.tokens for _, r in scored)
    assert (statuses[0], statuses[2]) == ("scored", "too_long")
    assert verifier.progress > 0


@pytest.mark.vllm
def test_one_pass_over_a_language_model_agrees_with_transformers(folder_of, monkeypatch):
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("PYTHONPATH", str(TRITON_SITE), prepend=os.pathsep)
    folder = folder_of("math_shepherd")
    solutions = [("Count.", [f"So {n} + {n * 7} is the sum." for n in range(8)])]
    small = {"max_requests": 2, "engine_args": {"max_num_batched_tokens": WINDOW}}
    # vLLM looks for Triton as it is imported, which this process may have done.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        keys = {"engine": "vllm", "context_length": WINDOW, **small}
        [served] = process.submit(scores_of, folder, solutions, **keys).result()
    [plain] = scores_of(folder, solutions, engine="transformers")
    assert served.step_scores == pytest.approx(plain.step_scores, abs=1e-5)
    assert served.tokens == plain.tokens


@pytest.mark.parametrize(
    ("step_tokens", "block", "one_pass"),
    [(40, 16, True), (200, 16, True), (400, 16, False), (400, 64, True), (2000, 544, True)],
)
def test_long_steps_get_a_request_each_unless_blocks_are_long_too(step_tokens, block, one_pass):
    assert one_pass_is_cheaper(range(5000, 5000 + 9 * step_tokens, step_tokens), block) == one_pass


@pytest.mark.parametrize(
    ("format", "lost", "pickled"),
    [
        ("sequence_classifier", "score.weight", False),
        ("trl", "score.bias", True),
        ("judge", "lm_head.weight", False),
    ],
)
def test_a_missing_head_is_refused_before_vllm_starts(format, lost, pickled, folder_of, tmp_path):
    path = shutil.copytree(folder_of(format), tmp_path / "model") / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items() if name != lost}
    path.unlink()
    if pickled:
        torch.save(weights, path.with_name("pytorch_model.bin"))
    else:
        save_file(weights, path)
    config = resolve_verifier(VerifierConfig(str(path.parent), engine="transformers"))
    with pytest.raises(UsageError, match=f"has no weights for {lost}$"):
        build_verifier(replace(config, engine="vllm"))
