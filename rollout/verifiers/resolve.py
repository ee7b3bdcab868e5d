"""Works out how a reward model is to be read, from its name and its small files."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollout.base.checks import BadValue
from rollout.config.verifier import VerifierConfig
from rollout.models.resolve import in_section, refuse_unsupported, resolve_model, settings_folder
from rollout.models.settings import chat_template, read_settings
from rollout.verifiers.formats import find_format
from rollout.verifiers.formats.format import Format, Head
from rollout.verifiers.formats.judge import Judge
from rollout.verifiers.formats.judge_prompt import read_prompt
from rollout.verifiers.vllm import has_route

KNOWN_MODELS = {
    r"math-shepherd-mistral-7b-prm": VerifierConfig(format="math_shepherd"),
    r"llama3\.1-8b-prm-(deepseek|mistral)-data": VerifierConfig(format="rlhflow"),
    r"qwen2\.5-math-(prm-7b|prm-72b|7b-prm800k)": VerifierConfig(format="qwen_prm"),
    r"skywork-o1-open-prm-qwen-2\.5-": VerifierConfig(format="skywork_prm"),
    r"skywork-reward-v2-": VerifierConfig(format="sequence_classifier", context_length=16_384),
    r"qwen2\.5-math-\S+-instruct-prm-0\.2": VerifierConfig(format="trl", separator="\n\n"),
}
"""Patterns of names, with what those models are published to need."""

_ARCHITECTURES: dict[str, tuple[Head, str]] = {
    "ForCausalLM": ("tokens", "judge"),
    "ForConditionalGeneration": ("tokens", "judge"),
    "LMHeadModel": ("tokens", "judge"),
    "ForSequenceClassification": ("sequence", "sequence_classifier"),
    "ForTokenClassification": ("token_classifier", "trl"),
    "Qwen2ForProcessRewardModel": ("qwen_prm", "qwen_prm"),
    "Qwen2ForPrmModel": ("skywork_prm", "skywork_prm"),
}
"""How an architecture's name ends, with its head and its usual format."""

_LABELS = {"sequence": 1, "token_classifier": 2}
_REWARD_NAME = re.compile(r"prm|reward|(?<![a-z])o?rm(?![a-z])")
_ENCODER = re.compile(r"bert|electra|longformer|bart|t5")


def resolve_endpoint_judge(config: VerifierConfig) -> VerifierConfig:
    from rollout.verifiers.openai import checked_endpoint

    with in_section("verifier"):
        return _with_defaults(checked_endpoint(config), Judge)


def resolve_reward_model(asked: VerifierConfig) -> VerifierConfig:
    with in_section("verifier"):
        for key in ("base_url", "api_key_env", "rating", "max_tokens"):
            if getattr(asked, key):
                raise BadValue(key, 'is for an endpoint; set verifier.engine to "openai"')
        config = resolve_model(asked)
        folder = settings_folder(config)
        settings = read_settings(folder)
        config = _with_published(config, settings)
        kind = find_format(config.format)
        _check_checkpoint(config, kind, settings, folder)
        config = _with_defaults(config, kind)
        if config.engine == "vllm" and not has_route(kind.head, settings):
            if asked.engine == "vllm":
                cause = f"vLLM has no route for the {config.format} format on this architecture"
                raise BadValue("engine", f'{cause}; set this to "transformers"')
            config = resolve_model(replace(config, engine="transformers"))
        if config.engine == "vllm":
            refuse_unsupported(config, "cache_gib")
        return config


def _with_published(config: VerifierConfig, settings: dict[str, Any]) -> VerifierConfig:
    """Fill in what the user left open: from the checkpoint's record, its name, or its kind."""
    name = _name(config)
    named = (entry for pattern, entry in KNOWN_MODELS.items() if re.search(pattern, name))
    published = _recorded(config, settings) or next(named, None)
    if published and config.format in ("auto", published.format):
        longest = published.context_length and min(
            published.context_length, settings.get("max_position_embeddings") or 1 << 60
        )
        return replace(
            config,
            format=published.format,
            aggregate=config.aggregate or published.aggregate,
            separator=config.separator or published.separator,
            context_length=config.context_length or longest,
        )
    if config.format != "auto":
        return config
    head, usual = _architecture(settings) or (None, None)
    # Questioning a reward model as a judge would give scores that look fine and mean nothing.
    if usual is None or (head == "tokens" and _REWARD_NAME.search(name)):
        raise BadValue("format", f"cannot be told from {config.model}; name the model's format")
    return replace(config, format=usual)


def _name(config: VerifierConfig) -> str:
    """The last part of the model's name or path, passing over a snapshot or a checkpoint."""
    path = re.sub(r"/(snapshots/\w+|checkpoint-\d+)$", "", config.model or "")
    return path.rpartition("/")[2].lower()


def _recorded(config: VerifierConfig, settings: dict[str, Any]) -> VerifierConfig | None:
    if (record := settings.get("rollout")) is None:
        return None
    where = f'the "rollout" key in the config.json of {config.model}'
    keys = ("format", "separator", "aggregate")
    values = {key: record[key] for key in keys if isinstance(record, dict) and key in record}
    if "format" not in values or not all(isinstance(value, str) for value in values.values()):
        raise BadValue("model", f"{where} must hold a format, and only text for {', '.join(keys)}")
    if ":" in values["format"] and config.format == "auto":
        # Importing a module runs it, so only the user may ask for that.
        raise BadValue("format", f'{where} names code; set this to "{values["format"]}" to run it')
    try:
        return VerifierConfig(**values)
    except BadValue as error:
        raise BadValue("model", f"{where}: {error}") from error


def _architecture(settings: dict[str, Any]) -> tuple[Head, str] | None:
    name = (settings.get("architectures") or [""])[0]
    return next((kind for ending, kind in _ARCHITECTURES.items() if name.endswith(ending)), None)


def _check_checkpoint(
    config: VerifierConfig, kind: type[Format], settings: dict[str, Any], folder: Path
) -> None:
    model_type = settings.get("model_type", "")
    if _ENCODER.search(model_type):
        raise BadValue("model", f"{model_type} is an encoder; use a decoder-only model")
    misfit = f"the {config.format} format does not fit {config.model}"
    if kind.head in ("qwen_prm", "skywork_prm") and model_type != "qwen2":
        raise BadValue("format", f"{misfit}, which is not a Qwen2 model")
    # A value head is saved beside the weights of any architecture, so only loading can tell.
    if kind.head != "skywork_prm" and (found := _architecture(settings)) and found[0] != kind.head:
        raise BadValue("format", f"{misfit}: a {settings['architectures'][0]} lacks its head")
    labels = len(settings.get("id2label") or ()) or settings.get("num_labels", 2)
    if labels != _LABELS.get(kind.head, labels):
        raise BadValue("format", f"{misfit}, which has {labels} labels, not {_LABELS[kind.head]}")
    if kind.needs_template and chat_template(folder) is None:
        raise BadValue("format", f"{misfit}, which has no chat template")


def _with_defaults(config: VerifierConfig, kind: type[Format]) -> VerifierConfig:
    level = config.level or kind.levels[0]
    if level not in kind.levels:
        raise BadValue("level", f"the {config.format} format scores only a {kind.levels[0]}")
    for key in ("separator", "prompt", "prompt_text"):
        if getattr(config, key) is not None and key.removesuffix("_text") not in kind.options:
            raise BadValue(key, f"the {config.format} format has none; leave this out")
    if config.rubric and "prompt" not in kind.options:
        raise BadValue("rubric", f"the {config.format} format has none; leave this out")
    separator = config.separator or kind.separator
    if separator is None and "separator" in kind.options:
        raise BadValue("separator", f"name the step separator that {config.model} was trained with")
    return replace(
        config,
        level=level,
        aggregate=config.aggregate or kind.aggregate,
        separator=separator,
        prompt=None,
        prompt_text=read_prompt(config, level) if "prompt" in kind.options else None,
    )
