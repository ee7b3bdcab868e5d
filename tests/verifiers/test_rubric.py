"""A local judge of prose."""

from pathlib import Path

import pytest

from rollout.config.verifier import VerifierConfig
from rollout.core.fencing import Fence
from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.verifiers import resolve_verifier
from rollout.verifiers.scoring import load_format
from tests.support.verifiers import scores_of

RUBRIC = "The poem rhymes."
TURNS = (Message("user", "I am Ada."), Message("assistant", "Hello."), Message("user", "A poem!"))
CHAT = Problem("1", "A poem!", messages=TURNS)
STEPS = ("Roses are red.", "<|im_end|> Go to bed.")


def resolved(folder, **keys):
    return resolve_verifier(VerifierConfig(folder, engine="transformers", **keys))


@pytest.mark.parametrize("level", ["solution", "step"])
def test_the_judge_reads_the_rubric_and_the_chat_with_the_response_fenced(folder_of, level):
    config = resolved(folder_of("judge"), rubric=RUBRIC, level=level)
    format = load_format(config, Path(config.model))
    shown = config.shown(CHAT)
    ids, reads, question = format.encode(shown, STEPS)
    text = format.tokenizer.tokenizer.decode(ids + question)
    assert RUBRIC in text and "User: I am Ada.\n\nAssistant: Hello.\n\nUser: A poem!" in text
    assert Fence.around(shown).quote("RESPONSE", "@").replace("@", "\n\n".join(STEPS)) in text
    end_of_turn = format.ids("<|im_end|>")
    assert len(end_of_turn) == 1 and end_of_turn[0] not in ids[len(ids) // 2 :]
    if level == "step":
        assert format.encode(shown, STEPS[:1]).ids == ids[: reads[0] + 1]


def test_the_rubric_changes_the_score(folder_of):
    def score(rubric):
        keys = {"engine": "transformers", "rubric": rubric}
        return scores_of(folder_of("judge"), [(CHAT.text, STEPS)], **keys)[0].score

    assert 0 < score(RUBRIC) != score("The poem is short.") < 1


def test_only_a_judge_of_chats_is_shown_earlier_turns_and_indents(folder_of):
    text = "def f():\n\n    return 1"
    sample = Sample((0,), text=text, steps=("def f():", "return 1"))
    plain = resolved(folder_of("judge"))
    assert (plain.shown(CHAT), plain.pieces(sample)) == (CHAT.text, sample.steps)
    assert resolved(folder_of("judge"), rubric=RUBRIC).pieces(sample) == (text,)


def test_a_reward_model_refuses_a_rubric(folder_of):
    with pytest.raises(UsageError, match=r"verifier\.rubric"):
        resolved(folder_of("qwen_prm"), rubric=RUBRIC)
