import subprocess
import sys
from importlib.util import find_spec

import pytest

from rollout.config.generator import GeneratorConfig
from rollout.engines import build_generator, continues_prefix, resolve_generator
from rollout.errors import UsageError
from tests.support.models import tiny_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"), sentencepiece=True, thinking=True)


def test_a_relative_folder_is_settled_once(model, monkeypatch):
    monkeypatch.chdir(model)
    options = {"enable_thinking": False}
    config = resolve_generator(GeneratorConfig(".", context_length=512, template_options=options))
    assert config.model == model and config.revision and config.engine != "auto"
    assert resolve_generator(config) == config


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": None}, "completer.model: name a model"),
        ({"model": "./absent"}, "completer.model: .*absent: no such folder"),
        ({"engine": "vlm"}, 'completer.engine: .*did you mean "vllm"'),
        ({"engine": "no.such:Engine"}, "completer.engine: cannot load"),
        ({"quantization": "fp8"}, "completer.quantization: the transformers engine does not"),
        ({"tensor_parallel": 2}, "completer.tensor_parallel: "),
        ({"gpus": 2}, "completer.gpus: "),
        ({"engine_args": {"max_num_seqs": 4}}, "completer.engine_args: "),
        ({"context_length": 513}, "completer.context_length: .* at most 512 tokens"),
        ({"template_options": {"enable_thinkng": 0}}, 'did you mean "enable_thinking"'),
        ({"template_options": {"role": "a"}}, 'never reads "role"'),
        ({"chat": False, "template_options": {"enable_thinking": 0}}, "no chat template is used"),
        ({"base_url": "http://127.0.0.1:9/v1"}, 'set completer.engine to "openai"'),
        ({"engine": "openai", "stop": list("abcd")}, "completer.stop: give at most 3"),
        ({"engine": "openai", "top_k": 5}, "completer.top_k: is not in the OpenAI API"),
        ({"engine": "openai", "engine_args": {"n": 2}}, "completer.engine_args.n: "),
        (
            {"engine": "openai", "api_key_env": "UNSET_KEY"},
            "set the environment variable UNSET_KEY",
        ),
    ],
)
def test_what_cannot_work_is_refused(model, keys, message):
    config = GeneratorConfig(**{"model": model, "engine": "transformers"} | keys)
    with pytest.raises(UsageError, match=message):
        resolve_generator(config, "completer")


@pytest.mark.skipif(find_spec("vllm") is not None, reason="vLLM is installed")
def test_without_vllm(model):
    assert resolve_generator(GeneratorConfig(model)).engine == "transformers"
    with pytest.raises(UsageError, match="vLLM is not installed"):
        resolve_generator(GeneratorConfig(model, engine="vllm"))


@pytest.mark.parametrize(
    "keys",
    [
        {"engine_args": {"hf_token": "s3cr3t"}},
        {"engine_args": {"model_loader_extra_config": {"aws_secret_access_key": "s3cr3t"}}},
        {"api_key_env": "sk-s3cr3t"},
        {"base_url": "https://user:s3cr3t@127.0.0.1/v1"},
        {"base_url": "https://127.0.0.1/v1?key=s3cr3t"},
    ],
)
def test_a_secret_is_refused_and_not_repeated(keys):
    with pytest.raises(UsageError) as caught:
        GeneratorConfig("model", **keys)
    assert "s3cr3t" not in str(caught.value)


def test_a_users_engine(tmp_path, monkeypatch):
    (tmp_path / "own_engine.py").write_text(
        "class Own:\n    continues_prefix = False\n"
        "    def __init__(self, config): self.model = config.model\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    config = resolve_generator(GeneratorConfig("anything", engine="own_engine:Own"))
    assert build_generator(config).model == "anything" and not continues_prefix(config)


def test_only_vllms_server_continues_a_prefix():
    assert not continues_prefix(GeneratorConfig(engine="openai"))
    assert continues_prefix(GeneratorConfig(engine="openai", server="vllm"))


def test_the_driver_loads_no_heavy_library(model):
    script = (
        "import sys, rollout.engines as engines\n"
        "assert 'huggingface_hub' not in sys.modules\n"
        f"engines.resolve_generator(engines.GeneratorConfig({model!r}))\n"
        "assert not {'torch', 'transformers', 'vllm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
