"""The verifiers that read a token's probability, on the official vLLM's prefix cache."""

import asyncio
import json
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
LONG_STEPS = tuple(f"Part {number} goes on. " * 120 + "Done." for number in range(3))
BLOCK = 16


def expected_scores(format, steps):
    """Straight from the simulated model, at the places that the format names."""
    ids, reads, question = format.encode("Count.", steps)
    good, bad = format.labels
    for place in reads:
        found = [math.exp(p) for p in logprobs([*ids[: place + 1], *question], [*good, *bad])]
        yield sum(found[: len(good)]) / sum(found)


@pytest.mark.parametrize("name", ["judge", "math_shepherd", "rlhflow"])
def test_each_step_is_read_at_its_place_and_a_windowed_model_reads_its_text_once(
    name, tmp_path, monkeypatch
):
    log = tmp_path / "steps.jsonl"
    card.plug_in(monkeypatch, speed=100, log=log)
    model = shaped_model(tmp_path, QWEN3_1_7B, **WINDOWED)
    if name == "rlhflow":  # Qwen3's template rewrites past turns, which this format has.
        (tmp_path / "chat_template.jinja").write_text(TURNS)
    chunked = {"max_num_batched_tokens": 512, "max_num_seqs": 64}
    config = VerifierConfig(model, format=name, level="step", gpus=1, engine_args=chunked)
    config = resolve_verifier(config)
    assert config.engine == "vllm"
    verifier = build_verifier(config)

    async def cost(steps, known=0):
        """The card's requests, and the tokens that it computed besides those of the new steps."""
        expected = list(expected_scores(verifier.format, steps))
        before = len(log.read_text().splitlines())
        scores = await verifier.run(ScoreRequest("Count.", steps, known=tuple(expected[:known])))
        assert scores.step_scores == pytest.approx(expected, abs=1e-5)
        lines = [json.loads(line) for line in log.read_text().splitlines()[before:]]
        assert scores.tokens == sum(line["tokens"] for line in lines)
        _, reads, question = verifier.format.encode("Count.", steps)
        new = reads[-1] - (-1, *reads)[known] + len(question) * (len(steps) - known)
        return sum(line["new"] for line in lines), scores.tokens - new

    async def scenario():
        try:
            return {
                "finished": await cost(STEPS),
                "one more step": await cost((*STEPS[:9], "Another way."), known=9),
                "three more": await cost((*STEPS[:5], "First.", "Then.", "Last."), known=5),
                "cached": await cost(STEPS[:4]),
                "long steps": await cost(LONG_STEPS),
            }
        finally:
            await verifier.close()

    costs = asyncio.run(scenario())
    # A judge's question branches off after each step, so no pass can hold two.
    wanted = [16, 1, 3, 4, 3] if name == "judge" else [1, 1, 1, 1, 3]
    assert [requests for requests, _ in costs.values()] == wanted
    assert all(again <= requests * BLOCK for requests, again in costs.values()), costs
    assert name == "judge" or costs["finished"] == (1, 0)
