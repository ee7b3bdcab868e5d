import asyncio

import pytest

from rollout.config.verifier import VerifierConfig
from rollout.verifiers import build_verifier, resolve_verifier
from rollout.verifiers.contract import ScoreRequest
from tests.verifiers.trees import search

pytestmark = pytest.mark.vllm

BLOCK, WINDOW = 32, 512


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
    assert sum(r.cached_tokens for _, r in scored) > 2 * sum(r.tokens for _, r in scored)
    assert (statuses[0], statuses[2]) == ("scored", "too_long")
    assert verifier.progress > 0
