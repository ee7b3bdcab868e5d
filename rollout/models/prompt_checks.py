"""Refuses, in the driver, a model that could not be prompted as it was trained to be."""

import os
import re
from dataclasses import replace
from pathlib import Path

from rollout.base.checks import BadValue
from rollout.base.locations import is_local
from rollout.config.model import ModelConfig
from rollout.models import files, settings

_BUILDS_ITS_PROMPTS_IN_CODE = re.compile(r"DeepseekV(32|4)|KimiK3|Qwen4|Inkling|Ergo|HYV4")
"""The start of the architectures for which vLLM has an encoder in place of a chat template."""
_CHAT_NAME = re.compile(
    r"""
    (?:^|[-_.]) (instruct|chat|it|thinking|reasoning) (?:$|[-_.])   # the "-it" of gemma-2-9b-it
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ENDS_A_TURN = ("<|im_end|>", "<|eot_id|>", "<|eot|>", "<end_of_turn>", "<turn|>", "<|return|>")


def check_tokenizer(config: ModelConfig) -> None:
    """Fetch the tokenizer's files, and load them unless they are in the usual form."""
    if config.weights and is_local(config.weights) and not os.path.exists(config.weights):
        config = replace(config, weights=None)  # Only the workers have that folder.
    folder = files.fetch_tokenizer(config)
    if (path := folder / "tokenizer.json").exists():
        with open(path, "rb") as file:
            if file.read(64).lstrip().startswith(b"{"):
                return
    from rollout.models.chat import ChatTokenizer

    ChatTokenizer(folder, trust_remote_code=config.trust_remote_code)


def check_has_template(model: str, folder: Path) -> None:
    """With no template, a chat model would get the bare problem, and run as a base model."""
    if settings.chat_template(folder) is None and (sign := _sign_of_chat(model, folder)):
        raise BadValue(
            "model",
            f"{model} has no chat template, but seems to be a chat model ({sign}); save a "
            "chat_template.jinja with it, or serve it and use engine=openai. To send it plain "
            "text, as to a base model, set chat=false",
        )


def _sign_of_chat(model: str, folder: Path) -> str | None:
    config = settings.read_settings(folder)
    if settings.PROMPTING in config:  # Rollout trained it, with no template.
        return None
    for architecture in config.get("architectures") or ():
        if _BUILDS_ITS_PROMPTS_IN_CODE.match(architecture):
            return f"it is a {architecture}"
    end = settings.read_settings(folder, "tokenizer_config.json").get("eos_token")
    if (end := end.get("content") if isinstance(end, dict) else end) in _ENDS_A_TURN:
        return f"it ends its text with {end}"
    if (word := _CHAT_NAME.search(model.rstrip("/").rpartition("/")[2])) and files.on_hub(model):
        return f'its name says "{word[1]}"'
    return None
