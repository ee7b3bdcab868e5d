"""The probability of a judge's Yes and No, as the official vLLM reports it."""

import pytest

from rollout.errors import UsageError
from rollout.verifiers.formats.judge import Judge
from tests.support import card
from tests.support.card.shapes import QWEN3_1_7B, shaped_model
from tests.support.verifiers import scores_of

pytestmark = pytest.mark.official


def test_a_judge_whose_labels_are_too_unlikely_gives_no_score(tmp_path, monkeypatch):
    card.plug_in(monkeypatch, speed=100)
    monkeypatch.setattr(Judge, "least_probability", 0.95)  # The card's model gives them 0.9.
    model = shaped_model(tmp_path, QWEN3_1_7B)
    with pytest.raises(UsageError, match=r"no verdict.* probability of 0\.9, below 0\.95"):
        scores_of(model, [("Count.", ["One.", "Two."])], engine="vllm", gpus=1)
