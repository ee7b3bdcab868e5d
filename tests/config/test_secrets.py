import json
import shutil

import pytest

from rollout.config.generator import GeneratorConfig
from rollout.config.secrets import without_secrets
from rollout.config.training import TrainConfig
from rollout.config.verifier import VerifierConfig
from rollout.errors import UsageError
from rollout.runs.prepare import prepare, read_run
from rollout.store.run import Run
from rollout_jobs.cli import main
from tests.support.cluster import ROOT
from tests.support.local import execute

KEY = "hunter2x"
NAMES = [
    *("x-api-key", "X-Goog-Api-Key", "apiKey", "APIKEY", "api key", "api_keys", "key", "auth"),
    *("Ocp-Apim-Subscription-Key", "openai_key", "Proxy-Authorization", "auth_header", "Cookie"),
    *("accessToken", "hftoken", "X-Amz-Security-Token", "client_secret", "db_passwd", "token2"),
    *("credentials", "private-key", "aws_access_key_id", "connection_string"),
]
HIDDEN = [
    [{"api_key": KEY}],
    [["x-api-key", KEY]],
    (("accept", "json"), ("x-api-key", KEY)),
    ["--api-key", KEY],
    [f"--api-key={KEY}"],
    [f"X-Api-Key: {KEY}"],
    [{"name": "x-api-key", "value": KEY}],
    {"key": "Authorization", "value": KEY},
    f"Accept: json\nAuthorization: Basic {KEY}",
    f"Bearer {KEY}",
    f"sk-proj-{KEY}",
    f"https://me:{KEY}@host/v1",
    f"redis://:{KEY}@host",
    f"https://{KEY}@host/v1",
    f"https://host/v1?v=1&api-key={KEY}",
    f"https://host/blob?X-Amz-Signature={KEY}&v=1",
    f"https://host/v1?api%5Fkey={KEY}",
    f"AccountName=me;AccountKey={KEY}==;Suffix=net",
    json.dumps({"headers": {"x-api-key": KEY}}),
    json.dumps([json.dumps([["x-api-key", KEY]])]),
    str({"api_key": KEY}),
    {f"https://me:{KEY}@host": 1},
]


@pytest.mark.parametrize(
    "options", [*({name: KEY} for name in NAMES), *({"extra": value} for value in HIDDEN)], ids=str
)
def test_a_secret_is_refused_however_it_is_written(options):
    for section, key in (
        (GeneratorConfig, "engine_args"),
        (GeneratorConfig, "template_options"),
        (VerifierConfig, "engine_args"),
        (TrainConfig, "template_options"),
    ):
        with pytest.raises(UsageError, match=f"{key}.*a secret") as caught:
            section(**{key: options})
        assert KEY not in str(caught.value)
    assert without_secrets({"body": {"kept": 1, **options}}) == {"body": {"kept": 1}}


@pytest.mark.parametrize(
    "options",
    [
        {"max_num_batched_tokens": 8, "long_prefill_token_threshold": 8, "tokenizer_mode": "hf"},
        {"prompt_cache_key": "run-1", "stop_token_ids": [1, 2], "skip_special_tokens": False},
        {"bos_token": "<s>", "eos_token": "</s>", "add_generation_token": True},
        {"hf_overrides": {"num_key_value_heads": 8, "classifier_from_token": ["no", "yes"]}},
        {"hf_overrides": {"num_experts_per_token": 8, "image_token_id": 5}},
        {"api_key": None, "api_key_env": "MY_KEY", "hf_token": True},
        {"guided_choice": ["key", "door"], "metadata": [{"key": "team", "value": "math"}]},
        {"schema": {"properties": {"key": {"type": "string"}}, "required": ["key", "password"]}},
        {"model_identity": "Key: be brief. The bearer bonds are secret.", "level": "Basic algebra"},
        {"url": "https://host:8000/v1?api-version=2&key_count=2", "user": "me@example.com"},
    ],
    ids=str,
)
def test_an_option_that_only_sounds_like_a_secret_is_kept(options):
    GeneratorConfig(engine_args=options, template_options=options)
    assert without_secrets(options) == options


@pytest.fixture
def leaky(tmp_path):
    """A run as the release of format 1 stored it, with keys that its check let through."""
    path = shutil.copytree(ROOT / "tests/store/runs/format-1-killed", tmp_path / "old")
    stored = json.loads((path / "run.json").read_text())
    options = {"x-api-key": KEY, "headers": [["Authorization", KEY]]}
    stored["config"]["generator"]["engine_args"] = options
    stored["fingerprint"] |= {f"generator.engine_args.{name}": options[name] for name in options}
    (path / "run.json").write_text(json.dumps(stored))
    return path


def test_an_older_run_that_holds_a_secret_opens_and_nothing_repeats_it(leaky, tmp_path, capsys):
    assert len(Run(leaky).table()) > 0
    assert execute(prepare(read_run([str(leaky)]))) is None
    for command in (
        f"status {leaky} --json",
        f"report {leaky} --json",
        f"report {leaky} --html {tmp_path}/report.html",
        f"export {leaky} --format unpaired --to {tmp_path}/set",
        f"grade {leaky} output={tmp_path}/graded",
    ):
        assert main(command.split()) == 0
    assert KEY not in "".join(capsys.readouterr())
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == [leaky / "run.json"]
