"""The verifiers that read a token's probability, on the official vLLM's prefix cache."""

import asyncio
import math

import pytest

from rollout.config.verifier import VerifierConfig
from rollout.core.scoring import ScoreRequest
from rollout.verifiers import build_verifier, resolve_verifier
from tests.support import card
from tests.support.card.model import logprobs
from tests.support.card.shapes import QWEN3_1_7B, shaped_model
from tests.support.models import TURNS

pytestmark = pytest.mark.official

WINDOWED = {
    "use_sliding_window": True,
    "sliding_window": 64,
    "layer_types": ["sliding_attention", "full_attention"] * 14,
}
STEPS = tuple(f"Step {number} adds more. " * 12 + "Done." for number in range(16))
BLOCK = 64  # vLLM's default on a GPU.


def expected_scores(format, problem):
    """Straight from the simulated model, at the places that the format names."""
    ids, reads, question = format.encode(problem, STEPS)
    good, bad = format.labels
    for place in reads:
        found = [math.exp(p) for p in logprobs([*ids[: place + 1], *question], [*good, *bad])]
        yield sum(found[: len(good)]) / sum(found)


@pytest.mark.parametrize("name", ["judge", "math_shepherd", "rlhflow"])
def test_each_step_is_read_at_its_place_and_a_windowed_model_reads_its_text_once(
    name, tmp_path, monkeypatch
):
    card.plug_in(monkeypatch, speed=100)
    model = shaped_model(tmp_path, QWEN3_1_7B, **WINDOWED)
    if name == "rlhflow":  # Qwen3's template rewrites past turns, which this format has.
        (tmp_path / "chat_template.jinja").write_text(TURNS)
    config = resolve_verifier(VerifierConfig(model, format=name, level="step", gpus=1))
    verifier = build_verifier(config)

    async def score():
        try:
            return await verifier.run(ScoreRequest("Count.", STEPS))
        finally:
            await verifier.close()

    scores = asyncio.run(score())
    expected = list(expected_scores(verifier.format, "Count."))
    assert config.engine == "vllm"
    assert scores.step_scores == pytest.approx(expected, abs=1e-5)
    ids, _, question = verifier.format.encode("Count.", STEPS)
    assert scores.tokens <= len(ids) + len(STEPS) * (BLOCK + len(question))
