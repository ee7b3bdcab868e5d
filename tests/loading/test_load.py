import dataclasses
import re
from pathlib import Path

import pytest

from rollout.config.fields import is_key
from rollout.config.fingerprint import fingerprint
from rollout.config.run import RunConfig
from rollout.config.self_training import SelfTrainConfig
from rollout.config.settings import read_settings
from rollout.config.training import TrainConfig
from rollout.errors import UsageError
from rollout.loading.load import load
from rollout.strategies import STRATEGIES, find_strategy

DOCS = Path(__file__).parents[2] / "docs"


def config(*arguments):
    return load(read_settings(arguments))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("generator.temprature=0.2", 'did you mean "generator.temperature"'),
        ("temperature=0.2", 'did you mean "generator.temperature"'),
        ("generater.model=x", 'did you mean "generator"'),
        ("strategy.name=best-of-n", 'did you mean "best_of_n"'),
        ("strategy.width=2", 'unknown key "strategy.width"'),
        ("strategy.n=many", 'strategy.n: expected a whole number, got "many"'),
        ("strategy.n=1.5", "strategy.n: expected a whole number"),
        ("strategy.n=${seed}", "strategy.n: expected a whole number"),
        ("strategy.n=???", "strategy.n: expected a whole number"),
        ("strategy.n=", "strategy.n: expected a whole number, got nothing"),
        ("strategy.n=0", "strategy.n: must be from 1 to 65,536"),
        ("strategy.n=1000000000", "strategy.n: must be from 1 to 65,536"),
        ("generator.temperature=nan", "generator.temperature: must be"),
        ("generator.chat=7", "generator.chat: expected true or false"),
        ("generator=vllm", "generator is a section"),
        ("generator.model=[a]", "generator.model: expected text"),
        ('generator.stop="\\boxed"', "control character"),
        ("steps.separator=\\n", "not a line break"),
        ("generator.stop=\\n\\nProblem:", "not a line break"),
        ("generator.gpus=1.5", "whole number"),
        ("missing.yaml", "missing.yaml: cannot read the recipe"),
        ("strategy.name=nowhere:f", 'cannot load "nowhere:f"'),
        ("strategy.name=json:loads", "async def"),
    ],
)
def test_bad_settings_name_the_key_and_the_cause(argument, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        config(argument)


@pytest.mark.parametrize("text", ["0123", "1:30", "no", "${n}$", "${n \\choose 2}$", "???", "a=b"])
def test_text_stays_as_typed(text, tmp_path):
    (tmp_path / "r.yaml").write_text(f"output: {text}\n")
    assert config(f"output={text}").output == config(str(tmp_path / "r.yaml")).output == text


def test_a_recipe_as_windows_saves_it_with_overrides(tmp_path):
    recipe = "\ufeffseed: 010\r\ngenerator.top_p: 5e-1\r\ngenerator:\r\n  chat: No\r\nprompts:\r\n  solve: p.txt\r\n"  # noqa: E501
    (tmp_path / "r.yaml").write_bytes(recipe.encode())
    loaded = config(str(tmp_path / "r.yaml"), "generator.max_tokens=1_000", 'steps.separator="\\n"')
    generator = loaded.generator
    assert (loaded.seed, generator.top_p, generator.chat, generator.max_tokens) == (
        10,
        0.5,
        False,
        1000,
    )
    assert (loaded.prompts, loaded.steps.separator) == ({"solve": str(tmp_path / "p.txt")}, "\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", "given twice"),
        ("a: [1\nb: 2", "line 2"),
        ("- a", "key: value"),
        ("seed: !!int x", "r.yaml"),
        ("a: &x {b: *x}", "r.yaml"),
    ],
)
def test_a_broken_recipe_is_named(text, message, tmp_path):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        config(str(tmp_path / "r.yaml"))


def test_options_that_are_passed_on_get_their_natural_types():
    given = ("enable_thinking=False", "effort=high", "count=3", "other=no")
    options = config(*(f"generator.template_options.{o}" for o in given)).generator.template_options
    assert options == {"enable_thinking": False, "effort": "high", "count": 3, "other": False}


def test_the_completer_starts_as_a_copy_of_the_generator():
    base = ("generator.model=a", "generator.revision=r", "generator.max_tokens=9")
    assert config(*base, "completer.top_k=5").completer.revision == "r"
    other = config(*base, "completer.model=b").completer
    assert (other.revision, other.max_tokens) == (None, 9)


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        *(
            (key, True)
            for key in ("seed=1", "strategy.n=2", "generator.top_k=3", "grader.name=exact")
        ),
        ("generator.template_options.enable_thinking=false", True),
        ("generator.engine_args.kv_cache_dtype=fp8", True),
        ("steps.max_count=4", True),
        *(
            (key, False)
            for key in ("problems.limit=3", "problems.partition=0/2", "budget.tokens=5")
        ),
        *((key, False) for key in ("generator.min_replicas=3", "generator.gpus=0.5", "output=x")),
        ("generator.engine_args.max_num_seqs=8", False),
    ],
)
def test_the_fingerprint_covers_what_changes_results(change, counts):
    assert (fingerprint(config(change)) != fingerprint(config())) is counts


def test_every_key_is_documented():
    def keys(section):
        for field in filter(is_key, dataclasses.fields(section)):
            value = getattr(section, field.name)
            yield from keys(value) if dataclasses.is_dataclass(value) else [field.name]

    text = "".join(page.read_text() for page in DOCS.glob("*.md"))
    names = {*keys(dataclasses.replace(RunConfig(), verifier=config("verifier.model=m").verifier))}
    names |= {*keys(TrainConfig()), *keys(SelfTrainConfig())}
    names |= {f.name for name in STRATEGIES for f in dataclasses.fields(find_strategy(name).config)}
    assert [name for name in sorted(names) if not re.search(rf"[`.]{name}[`=.]", text)] == []


def test_a_completer_elsewhere_is_not_sent_the_generators_key():
    base = (
        "generator.base_url=http://a/v1",
        "generator.api_key_env=A_KEY",
        "generator.trust_remote_code=true",
    )
    other = config(*base, "completer.base_url=http://b/v1", "completer.model=b").completer
    assert (other.api_key_env, other.trust_remote_code) == (
        RunConfig().generator.api_key_env,
        False,
    )
