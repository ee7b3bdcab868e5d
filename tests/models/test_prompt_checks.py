import json
from pathlib import Path

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from rollout.config.generator import GeneratorConfig
from rollout.config.verifier import VerifierConfig
from rollout.engines import resolve_generator
from rollout.errors import UsageError
from rollout.loading.load import load
from rollout.models.chat import ChatTokenizer
from rollout.models.prompt_checks import check_has_template
from rollout.runs.resolve import resolve
from rollout.verifiers import resolve_verifier
from tests.support.models import tiny_model


def edit(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.fixture
def base(tmp_path):
    tiny_model(tmp_path, chat=False, sentencepiece=True)
    edit(tmp_path / "tokenizer_config.json", eos_token="<|endoftext|>")
    return tmp_path


def resolved(folder, **keys):
    return resolve_generator(GeneratorConfig(str(folder), engine="transformers", **keys))


@pytest.mark.parametrize(
    ("file", "values", "sign"),
    [
        ("config.json", {"architectures": ["DeepseekV32ForCausalLM"]}, "DeepseekV32"),
        ("config.json", {"architectures": ["DeepseekV4ForCausalLM"]}, "DeepseekV4"),
        ("tokenizer_config.json", {"eos_token": {"content": "<|im_end|>"}}, "im_end"),
    ],
)
def test_a_chat_model_with_no_template_is_refused(base, file, values, sign):
    assert resolved(base).chat is None
    edit(base / file, **values)
    with pytest.raises(
        UsageError, match=f"generator.model: .*no chat template.*{sign}.*chat=false"
    ):
        resolved(base)
    assert resolved(base, chat=False).chat is False


def test_a_name_on_the_hub_can_show_a_chat_model(base):
    check_has_template("maker/Large-3B-Base-8bit", base)
    with pytest.raises(UsageError, match='its name says "Instruct"'):
        check_has_template("maker/Large-3B-Instruct-2506", base)


@pytest.mark.parametrize("left", [None, "version https://git-lfs.github.com/spec/v1"])
def test_a_model_with_no_usable_tokenizer_is_refused_in_the_driver(base, left):
    (base / "tokenizer.json").unlink()
    if left:
        (base / "tokenizer.json").write_text(left)
    with pytest.raises(UsageError, match=r"generator\.model: cannot load its tokenizer"):
        resolved(base)
    with pytest.raises(UsageError, match=r"verifier\.model: cannot load its tokenizer"):
        resolve_verifier(VerifierConfig(str(base), format="judge", engine="transformers"))


def test_an_end_token_named_only_in_the_text_config_ends_an_output(base):
    edit(base / "config.json", text_config={"eos_token_id": 2})
    assert 2 in ChatTokenizer(base).end_ids


@pytest.mark.parametrize(("specials", "pieces"), [(["<SPECIAL_20>"], ["1", "2"]), ([], ["12"])])
def test_only_mistrals_own_vocabulary_gets_the_mended_pattern(tmp_path, specials, pieces):
    """Tekken reads a number digit by digit. transformers looks only at large vocabularies."""
    words = ["a", "1", "2", "12", *(f"w{number}" for number in range(100_000))]
    backend = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, [("1", "2")]))
    split = pre_tokenizers.Split(Regex(r"\p{N}{1,3}"), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([split])
    backend.decoder = decoders.Fuse()
    backend.add_special_tokens(["[INST]", *specials])
    backend.save(str(tmp_path / "tokenizer.json"))
    config = {"model_type": "mistral3", "transformers_version": "4.50.0"}
    Path(tmp_path, "config.json").write_text(json.dumps(config))
    assert [words[token] for token in ChatTokenizer(tmp_path).encode_markup("12")] == pieces


def test_a_run_that_began_with_no_template_resumes(base):
    edit(base / "tokenizer_config.json", eos_token="<|im_end|>")
    config = load({"generator": {"model": str(base), "engine": "transformers"}})
    began = {"model": str(base), "revision": None, "chat": None}
    assert resolve(config, {"generator": began}).generator.chat is None
    with pytest.raises(UsageError, match="no chat template"):
        resolve(config, {"generator": began | {"chat": False}})
