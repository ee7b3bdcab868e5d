import json

import pytest

from rollout.core.generation import Prefix
from rollout.engines.turn import Turn
from rollout.models.chat import ChatTokenizer
from tests.support.engines import extended, numbers, request
from tests.support.models import save_tokenizer


@pytest.fixture
def tokenizer(tmp_path):
    save_tokenizer(tmp_path, sentencepiece=True, thinking=True)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [1]}))
    return ChatTokenizer(tmp_path)


def fed(tokenizer, request, ids):
    turn = Turn(request, tokenizer, 100)
    for token in ids:
        assert not turn.finish
        turn.push(token)
    return turn.completion(None)


def test_a_pause_inside_a_character_loses_nothing(tokenizer):
    ids = tokenizer.encode_markup("a≠b")
    first = fed(tokenizer, request("q", max_new_tokens=3), ids[:3])
    rest = fed(tokenizer, request("q", 0, extended(Prefix(), first), max_new_tokens=2), ids[3:])
    assert (first.text, numbers(first.offsets)) == ("a", [1, 1, 1])
    assert (rest.text, numbers(rest.offsets)) == ("≠b", [1, 2])
    assert fed(tokenizer, request("q", max_tokens=3), ids[:3]).text == "a\ufffd"


@pytest.mark.parametrize("end", [1, 3])
def test_the_checkpoints_and_the_tokenizers_end_tokens_both_stop(tokenizer, end):
    completion = fed(tokenizer, request("q"), [end])
    assert (completion.finish, completion.text, completion.generated_tokens) == ("stop", "", 1)


def test_opened_follows_the_template_option(tokenizer):
    assert fed(tokenizer, request("q"), [3]).opened
    assert not fed(tokenizer, request("q", template_options={"enable_thinking": False}), [3]).opened


def test_a_prefix_that_the_tokenizer_normalizes_gets_no_misplaced_offsets(tokenizer, tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"normalizer": {"type": "NFC"}}))
    completion = fed(ChatTokenizer(tmp_path), request("q", prefix=Prefix("e\u0301")), [3])
    assert completion.ids == completion.offsets == b""
