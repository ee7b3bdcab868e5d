import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout.core.messages import Message
from rollout.errors import RequestError, UsageError
from rollout.models.chat import ChatTokenizer
from tests.support.models import save_tokenizer

CONTROLS = ["<|im_end|>", "<|im_start|>", "<|endoftext|>", "<think>", "</think>"]
PIECES = [*CONTROLS, "<|im_", "end|>", "\ufdd0", "\ufdd1", " ", "\n", "Ada", "≠", "😀", "${n}$"]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@pytest.fixture(scope="module", params=[False, True], ids=["byte-level", "sentencepiece"])
def chat(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    save_tokenizer(folder, thinking=True, bos=True, sentencepiece=request.param)
    return ChatTokenizer(folder)


def controls(chat, ids):
    return [token for token in chat.tokenizer.convert_ids_to_tokens(ids) if token in CONTROLS]


def test_an_ordinary_conversation_gets_the_templates_ids_with_one_bos(chat):
    messages = [Message("user", "é?"), Message("assistant", "Ada"), Message("user", "a < b")]
    expected = chat.tokenizer.apply_chat_template(
        [message._asdict() for message in messages], add_generation_prompt=True
    ).input_ids
    assert chat.render(messages) == (tuple(expected), True)
    assert expected.count(chat.tokenizer.bos_token_id) == 1


@given(texts)
def test_a_message_adds_no_control_token_and_arrives_unchanged(chat, text):
    ids = chat.render([Message("user", text)]).ids
    assert controls(chat, ids) == controls(chat, chat.render([Message("user", "a")]).ids)
    assert f"user\n{text.strip()}<|im_end|>" in chat.decoder().decode(ids)


@given(texts)
def test_text_survives_a_round_trip_token_by_token(chat, text):
    decoder = chat.decoder()
    assert "".join(map(decoder.step, ids := chat.encode_markup(chat.escape(text)))) == text
    assert controls(chat, ids) == []
    assert chat.decoder().decode(chat.encode_prefix(text)) == text


@given(texts, st.integers(0, 40))
def test_decoding_resumes_at_any_token(chat, text, cut):
    ids = chat.encode_markup(chat.escape(text))
    assert chat.decoder().decode(ids[:cut]) + chat.decoder(ids[:cut]).decode(ids[cut:]) == text


def test_a_prefix_keeps_reasoning_tags_only(chat):
    ids = chat.encode_prefix("<think>a<|im_end|></think>b")
    assert controls(chat, ids) == ["<think>", "</think>"]


def test_a_final_blank_line_is_encoded_as_it_is_before_a_word(chat):
    ids = chat.encode_prefix("x = 2.\n\n")
    assert ids == chat.encode_markup("x = 2.\n\nThen")[: len(ids)]


def test_a_misspelt_option_is_an_error(chat):
    with pytest.raises(RequestError, match='did you mean "enable_thinking"'):
        chat.render([Message("user", "a")], {"enable_thinkng": False})


def test_a_base_model_gets_the_contents_after_one_bos(tmp_path):
    tokenizer = save_tokenizer(tmp_path, chat=False, bos=True, sentencepiece=True)
    prompt = ChatTokenizer(tmp_path).render([Message("system", "Ada"), Message("user", "has")])
    assert list(prompt.ids) == tokenizer.encode("Ada\n\nhas")
    with pytest.raises(UsageError, match="no chat template"):
        ChatTokenizer(tmp_path, chat=True)
