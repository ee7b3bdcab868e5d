"""Reasoning families: a chat template for each, and what its models write around a thought."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tests.support.models import TURNS, tiny_model


def shipped(name):
    """A real model's chat template, from TRL's package."""
    return Path(find_spec("trl").origin).with_name("chat_templates") / f"{name}.jinja"


class Family(NamedTuple):
    template: Path | str
    """A real template's path, or the text of a stand-in."""
    before: str
    """Empty if the prompt opens the reasoning."""
    between: str
    after: str = ""
    options: str = "{}"

    def writes(self, thought, response):
        return self.before + thought + self.between + response + self.after

    def save(self, folder):
        """A tiny model whose special tokens are the family's."""
        text = self.template if isinstance(self.template, str) else self.template.read_text()
        markup = text + self.before + self.between + self.after
        tokens = re.findall(r"<\|[\w:]+\|?>|<\w+\|>|</?[\w:]*(?:think|plan)>|\[/?THINK\]", markup)
        model = tiny_model(folder, sentencepiece=True, tokens=sorted({*tokens, "[ODD]"}))
        Path(folder, "chat_template.jinja").write_text(text)
        return model


def _declaring(opening, closing, prompt_opens=False):
    turn = f"{{% if message.reasoning %}}{opening}{{{{ message.reasoning }}}}{closing}{{% endif %}}"
    opener = f"{{% if add_generation_prompt %}}{opening}{{% endif %}}" if prompt_opens else ""
    return TURNS.replace("{{ message.content", turn + "{{ message.content") + opener


FAMILIES = {
    "qwen3": Family(shipped("qwen3"), "<think>\n", "\n</think>\n\n"),
    "qwen3.5": Family(shipped("qwen3_5_think"), "", "\n</think>\n\n"),
    "r1-distill": Family(shipped("deepseek_r1_distill"), "", "\n</think>\n\n"),
    "glm": Family(shipped("glm4moe"), "\n<think>", "</think>\n"),
    "nemotron": Family(shipped("nemotron_3_ultra"), "", "</think>"),
    "gemma4": Family(
        shipped("gemma4"), "<|channel>thought\n", "<channel|>", "", "{enable_thinking: true}"
    ),
    "gpt-oss": Family(
        shipped("gptoss"),
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
    "muse": Family(
        shipped("muse_glimmer"),
        " to=self<|message|>",
        "<|eom|><|start|>assistant to=user<|message|>",
    ),
    "inkling": Family(
        TURNS,
        "<|content_thinking|>",
        "<|end_message|><|message_model|><|content_text|>",
        "<|end_message|>",
    ),
    "minimax": Family(
        TURNS + "{% if add_generation_prompt %}<mm:think>{% endif %}", "", "</mm:think>"
    ),
    "cohere": Family(
        TURNS, "<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"
    ),
    "mistral": Family(TURNS, "[THINK]", "[/THINK]"),
    "declared": Family(_declaring("<plan>", "</plan>"), "<plan>", "</plan>\n"),
    "declared-and-opened": Family(_declaring("<plan>\n", "</plan>", True), "", "</plan>"),
}
