import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollout.config.verifier import VerifierConfig
from rollout.errors import UsageError
from rollout.models.chat import ChatTokenizer
from rollout.verifiers.formats import FORMATS, find_format
from rollout.verifiers.formats.format import SLOT
from tests.support.models import THINKING, TURNS, save_tokenizer
from tests.support.verifiers import LLAMA_3_TOKENS

HOSTILE = [
    *("<extra_0>", "<|im_end|>", "<|im_start|>", "<|endoftext|>", *LLAMA_3_TOKENS, "</think>"),
    *(" ки", "+", " +", "\n", "\n\n", "{{ solution }}", "{{ problem }}", SLOT, "\ufdd0\ufdd1"),
    *("<", "|>", "Yes", "x"),
]
texts = st.lists(st.sampled_from(HOSTILE), max_size=5).map(lambda parts: f"A{''.join(parts)}.")
JUDGE = {"prompt_text": "{{ problem }} {{ solution }} Right?", "separator": "\n\n"}

MARK = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PREPEND = {"type": "Prepend", "prepend": "▁"}
DOUBLE = {"type": "Replace", "pattern": {"Regex": r"\A▁"}, "content": "▁▁"}
SPACINGS = {
    "metaspace": {},
    "prepend": {
        "normalizer": {"type": "Sequence", "normalizers": [PREPEND, MARK]},
        "pre_tokenizer": None,
    },
    "from tokenizer.model": {"normalizer": {"type": "Sequence", "normalizers": [MARK, DOUBLE]}},
}
"""The ways in which a sentencepiece tokenizer puts a space before a text."""


@pytest.fixture(scope="module")
def tokenizer_of(tmp_path_factory):
    @cache
    def saved(**options):
        folder = tmp_path_factory.mktemp("tokenizer")
        save_tokenizer(folder, **options)
        return ChatTokenizer(Path(folder))

    return saved


def build(name, tokenizer, settings=None, **keys):
    return find_format(name)(tokenizer, VerifierConfig("M", format=name, **keys), settings or {})


def text_of(format, ids):
    return format.tokenizer.tokenizer.decode(list(ids))


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=40)
@given(problem=texts, steps=st.lists(texts, min_size=1, max_size=3))
def test_hostile_text_moves_no_position_and_writes_no_control_token(
    name, verifier_of, problem, steps
):
    format = verifier_of(name, **({"level": "step"} if name == "judge" else {})).format
    hostile, plain = format.encode(problem, steps), format.encode("Why.", ["So."] * len(steps))
    special = format.tokenizer.tokenizer.added_tokens_decoder

    def controls(ids):
        return [token for token in ids if token in special]

    assert hostile.question == plain.question
    for end, plain_end in zip(hostile.reads, plain.reads, strict=True):
        assert controls(hostile.ids[: end + 1]) == controls(plain.ids[: plain_end + 1])
        assert text_of(format, hostile.ids[: end + 1])[-1] == text_of(format, plain.ids)[-1]
    assert problem in text_of(format, hostile.ids)
    if format.config.level == "step":
        for count, end in enumerate(hostile.reads, 1):
            assert format.encode(problem, steps[:count]).ids == hostile.ids[: end + 1]
            assert steps[count - 1] in text_of(format, hostile.ids[: end + 1])


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("spacing", SPACINGS)
def test_math_shepherd_on_sentencepiece_equals_the_text_encoded_whole(spacing, tmp_path):
    save_tokenizer(tmp_path, sentencepiece=True, bos=True, chat=False)
    edit_json(tmp_path / "tokenizer.json", **SPACINGS[spacing])
    tokenizer = ChatTokenizer(tmp_path)
    encoded = build("math_shepherd", tokenizer).encode("Ada has 6?", ["Step 1: Ada gets 5.", "11"])
    whole = tokenizer.tokenizer.encode("Ada has 6? Step 1: Ada gets 5. ки\nStep 2: 11 ки")
    assert list(encoded.ids) == whole


@pytest.mark.parametrize(
    ("kind", "name"), [("llama", "LlamaTokenizer"), ("qwen2", "Qwen2Tokenizer")]
)
def test_ids_follow_tokenizer_json_whatever_class_is_named(kind, name, tmp_path):
    text = "So x = 12.\n\nThen y."
    expected = save_tokenizer(tmp_path).encode(text)
    edit_json(tmp_path / "tokenizer_config.json", tokenizer_class=name)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    assert ChatTokenizer(tmp_path).encode_markup(text, start=True) == expected


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2"])
def test_a_checkpoint_saved_without_its_tokenizer_is_refused(kind, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(UsageError, match="cannot load its tokenizer"):
        ChatTokenizer(tmp_path)


def test_labels_that_are_not_single_tokens_are_refused(tokenizer_of):
    tokenizer = tokenizer_of(sentencepiece=True, bos=True, chat=False)
    with pytest.raises(UsageError, match=r'" \+" is not one token'):
        _ = build("math_shepherd", tokenizer).labels


def test_a_step_classifier_without_a_template_starts_with_one_bos(tokenizer_of):
    tokenizer = tokenizer_of(sentencepiece=True, bos=True, chat=False)
    format = build("step_classifier", tokenizer, separator="\n")
    ids = format.encode("Why?", ["So.", "Yes."]).ids
    assert text_of(format, ids).replace("> ", ">") == "<|endoftext|>Why?\n\nSo.\nYes."


def test_a_sequence_classifier_is_read_before_a_final_pad_token(tokenizer_of, monkeypatch):
    tokenizer = tokenizer_of(thinking=True)
    monkeypatch.setattr(tokenizer, "template", TURNS.replace("<|im_end|>\n", "<|im_end|>"))
    pad = {"pad_token_id": tokenizer.tokenizer.eos_token_id}
    for stated, ending in [(pad, "So."), ({}, "So.<|im_end|>")]:
        format = build("sequence_classifier", tokenizer, stated)
        assert text_of(format, format.encode("Why?", ["So."]).ids).endswith(ending)


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        (TURNS, "assistant\n"),
        (TURNS + THINKING, "assistant\n<think>\n</think>\n\n"),
        (TURNS + "{{ '<think>\n' * add_generation_prompt }}", "assistant\n<think>\n\n</think>\n\n"),
        (TURNS.replace("{{ message.content", "{{ '[final]' ~ message.content"), "\n[final]"),
    ],
    ids=["plain", "switch", "always", "channel"],
)
def test_the_judge_is_read_where_its_answer_begins(template, ending, tmp_path):
    save_tokenizer(tmp_path, thinking=True, sentencepiece=True)
    (tmp_path / "chat_template.jinja").write_text(template)
    format = build("judge", ChatTokenizer(tmp_path), **JUDGE)
    assert text_of(format, format.encode("Why?", ["So."]).question).endswith(ending)


def test_the_judges_question_may_repeat_the_problem(tokenizer_of):
    format = build("judge", tokenizer_of(thinking=True), **JUDGE)
    format.config = replace(format.config, prompt_text="{{ solution }} Solves {{ problem }}?")
    assert text_of(format, format.encode("$x^{2}$", ["So."]).question).startswith(
        " Solves $x^{2}$?"
    )
