import asyncio
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from rollout.config.fingerprint import identity
from rollout.config.verifier import VerifierConfig
from rollout.core.scoring import ScoreRequest
from rollout.errors import RequestError, UsageError
from rollout.verifiers import build_verifier, resolve_verifier, scores_steps
from rollout.verifiers.formats import Encoded, Format

CAUSAL, SEQUENCE = "LlamaForCausalLM", "LlamaForSequenceClassification"
TOKEN, QWEN = "Qwen2ForTokenClassification", "Qwen2ForProcessRewardModel"
VALUE = "Qwen2ForRewardModel"
REWARD_NAMES = ["Llama-PRM", "EurusPRM-Stage2", "Llama-Reward-HF", "RM-7B", "orm/checkpoint-500"]


class Checked(Format):
    words = ((" right",), (" wrong",))

    def encode(self, problem, steps):
        pieces = [self.ids(f"\n{self.escape(step)}\nThis step is") for step in steps[:2]]
        return Encoded.join(pieces, self.ids(self.escape(problem), start=True))


@pytest.fixture
def checkpoint(tmp_path):
    """Only the small files matter to the driver."""

    def saved(architecture=CAUSAL, name="model", template=True, **settings):
        folder = tmp_path / name
        folder.mkdir(parents=True)
        usual = {
            "architectures": [architecture],
            "model_type": "qwen2" if architecture.startswith("Qwen2") else "llama",
            "max_position_embeddings": 32_768,
            "num_labels": 1 if architecture == SEQUENCE else 2,
        }
        (folder / "config.json").write_text(json.dumps(usual | settings))
        (folder / "model.safetensors").touch()
        (folder / "tokenizer.json").write_text("{}")
        if template:
            (folder / "chat_template.jinja").write_text("{{ messages }}")
        return str(folder)

    return saved


def resolve(model, **keys):
    return resolve_verifier(VerifierConfig(model, **keys))


@pytest.mark.parametrize(
    ("name", "architecture", "format", "rule", "steps"),
    [
        ("math-shepherd-mistral-7b-prm", CAUSAL, "math_shepherd", "min", True),
        ("Llama3.1-8B-PRM-Deepseek-Data", CAUSAL, "rlhflow", "mean", True),
        ("models--R--Llama3.1-8B-PRM-Mistral-Data/snapshots/ab12", CAUSAL, "rlhflow", "mean", True),
        ("Qwen2.5-Math-PRM-7B", QWEN, "qwen_prm", "product", True),
        ("renamed", QWEN, "qwen_prm", "product", True),
        ("Skywork-o1-Open-PRM-Qwen-2.5-1.5B", VALUE, "skywork_prm", "mean", True),
        ("Qwen2.5-Math-1.5B-Instruct-PRM-0.2", TOKEN, "trl", "min", True),
        ("Skywork-Reward-V2-Llama-3.1-8B", SEQUENCE, "sequence_classifier", "last", False),
        ("my-orm", SEQUENCE, "sequence_classifier", "last", False),
        ("Transformer-Instruct", CAUSAL, "judge", "last", False),
    ],
)
def test_a_model_picks_its_format(name, architecture, format, rule, steps, checkpoint):
    config = resolve(checkpoint(architecture, name))
    assert (config.format, config.aggregate, scores_steps(config)) == (format, rule, steps)
    assert config.revision
    assert config.context_length == (16_384 if "V2" in name else None)
    assert resolve_verifier(config) == config


def test_a_checkpoints_record_yields_only_to_the_user(checkpoint):
    record = {"format": "step_classifier", "separator": "\n", "aggregate": "min", "epochs": 1}
    folder = checkpoint(SEQUENCE, "Skywork-Reward-V2-tuned", rollout=record)
    config = resolve(folder)
    assert (config.format, config.separator, config.aggregate) == ("step_classifier", "\n", "min")
    assert resolve(folder, aggregate="mean").aggregate == "mean"
    assert resolve(folder, format="sequence_classifier").separator == "\n\n"


@pytest.mark.parametrize(
    ("saved", "keys", "message"),
    [
        ({}, {"engine": "vlm"}, 'engine: .*did you mean "vllm"'),
        ({}, {"format": "jugde"}, 'format: .*did you mean "judge"'),
        ({}, {"format": "json:loads"}, "format: .*not a subclass"),
        ({}, {"format": "sequence_classifier"}, "format: .*lacks its head"),
        ({}, {"format": "skywork_prm"}, "format: .*not a Qwen2"),
        ({}, {"format": "rlhflow", "level": "solution"}, "level: .*scores only a step"),
        ({}, {"format": "rlhflow", "separator": "\n"}, "separator: .*has none"),
        ({}, {"format": "rlhflow", "prompt": "p.txt"}, "prompt: .*has none"),
        ({}, {"prompt": "absent.txt"}, "prompt: must name a UTF-8"),
        ({}, {"prompt_text": "{{ problem }} {solution}"}, "prompt_text: must contain"),
        ({}, {"context_length": 40_000}, "context_length: .*32,768"),
        *[({"name": name}, {}, "format: cannot be told") for name in REWARD_NAMES],
        ({"architecture": VALUE}, {}, "format: cannot be told"),
        ({"template": False}, {}, "format: .*no chat template"),
        ({"architecture": SEQUENCE}, {"format": "judge"}, "format: .*lacks its head"),
        ({"architecture": SEQUENCE, "num_labels": 5}, {}, "format: .*5 labels, not 1"),
        ({"architecture": SEQUENCE, "model_type": "deberta-v2"}, {}, "model: .*an encoder"),
        ({"architecture": TOKEN}, {}, "separator: name the step separator"),
        ({"rollout": {"format": "this:s"}}, {}, "format: .*names code"),
        ({"rollout": {"format": "judge", "aggregate": "max"}}, {}, 'model: .*value "max"'),
        ({"rollout": "judge"}, {}, "model: .*must hold a format"),
    ],
)
def test_what_cannot_work_is_refused_in_the_driver(saved, keys, message, checkpoint):
    with pytest.raises(UsageError, match=rf"^verifier\.{message}"):
        resolve(checkpoint(**saved), **keys)


def test_a_typed_backslash_is_not_taken_for_a_line_break():
    with pytest.raises(UsageError, match="not a line break"):
        VerifierConfig(separator=r"\n\n")


def test_the_prompt_travels_as_text_and_is_fingerprinted(checkpoint, tmp_path):
    folder, path = checkpoint(), tmp_path / "judge.txt"
    path.write_bytes(b"\xef\xbb\xbf{{ problem }}\r\n{{solution}}\r\n\\frac{{1}}{2}?\r\n")
    config = resolve(folder, prompt=str(path))
    assert config.prompt_text == "{{ problem }}\n{{solution}}\n\\frac{{1}}{2}?"
    assert identity(config) != identity(resolve(folder))
    assert identity(config) == identity(replace(config, cache_gib=1))
    path.unlink()
    assert resolve_verifier(config) == config


@pytest.mark.parametrize("engine", ["simulated", "json:JSONDecoder"])
def test_an_engine_without_a_model_only_gets_an_aggregate(engine):
    config = resolve(None, engine=engine)
    assert config == VerifierConfig(engine=engine, aggregate="last")
    assert scores_steps(config)


def test_a_users_format_runs_and_must_give_one_position_for_each_step(folder_of):
    keys = {"format": f"{__name__}:Checked", "engine": "transformers"}
    verifier = build_verifier(resolve(folder_of("judge"), **keys))
    assert len(asyncio.run(verifier.run(ScoreRequest("Why?", ("A.", "B.")))).step_scores) == 2
    with pytest.raises(RequestError, match="must give 3 rising positions"):
        asyncio.run(verifier.run(ScoreRequest("Why?", ("A.", "B.", "C."))))


def test_resolving_loads_no_model_library(checkpoint):
    code = (
        "import sys; from rollout.verifiers import *; from rollout.config.verifier import *;"
        f"resolve_verifier(VerifierConfig({checkpoint()!r}));"
        "sys.exit(sorted({'torch', 'transformers', 'vllm'} & set(sys.modules)) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.vllm
def test_auto_picks_vllm_only_where_it_has_a_route(checkpoint):
    assert resolve(checkpoint(QWEN, "first")).engine == "vllm"
    assert resolve(checkpoint(SEQUENCE, "second", model_type="qwen3_next")).engine == "transformers"
    skywork = checkpoint(VALUE, "Skywork-o1-Open-PRM-Qwen-2.5-7B")
    assert resolve(skywork).engine == "transformers"
    with pytest.raises(UsageError, match="no route for the skywork_prm format"):
        resolve(skywork, engine="vllm")
