"""What the model gets for a run's first problem, so that a user sees it before paying."""

from contextlib import suppress
from dataclasses import dataclass

from jinja2 import TemplateError

from rollout.base.printable import printable
from rollout.config.generator import GeneratorConfig
from rollout.config.run import RunConfig
from rollout.core.messages import Message
from rollout.core.outcome import Task
from rollout.models import settings
from rollout.models.date import with_pinned_date
from rollout.models.resolve import settings_folder
from rollout.models.tags import render_template
from rollout.prompts import conversation_for, prompt_for

_END_CHARACTERS = 1500
_END_LINES = 25
"""A longer text is folded to this much of its start and of its end."""


@dataclass(frozen=True)
class FirstPrompt:
    problem_id: str
    messages: tuple[Message, ...]
    text: str | None
    """The messages in the model's chat template. None where a server applies that."""
    gold: str | None
    ungradable: bool

    def shown(self) -> str:
        """As lines that cannot steer a terminal, nor pass for the program's own."""
        turns = "\n".join(f"[{role}]\n{content}" for role, content in self.messages)
        lines = _folded(turns if self.text is None else self.text).split("\n")
        gold = "none" if self.gold is None else printable(_folded(self.gold))
        return "\n".join(
            [
                f'First prompt, of problem "{printable(self.problem_id)}":',
                *(f"  | {printable(line)}" for line in lines),
                f"Gold: {gold}{' (ungradable)' if self.ungradable else ''}",
            ]
        )


def first_prompt(config: RunConfig, task: Task | None) -> FirstPrompt | None:
    """`config` is resolved."""
    if task is None:
        return None
    problem, (name, values) = task.problem, config.strategy.opening_prompt()
    asked = prompt_for(problem, config.prompts[name], **values)
    given = problem.messages if name == "solve" else None
    messages = given or conversation_for(problem, config.prompts, asked)
    text = _in_template(config.generator, messages)
    return FirstPrompt(problem.id, messages, text, problem.gold, task.ungraded)


def _in_template(config: GeneratorConfig, messages: tuple[Message, ...]) -> str | None:
    if config.engine not in ("vllm", "transformers"):
        return None
    folder = settings_folder(config)
    template = settings.template_in_use(settings.chat_template(folder), config.chat)
    if template is None:
        return "\n\n".join(content for _, content in messages)
    values = {}
    for file in ("special_tokens_map.json", "tokenizer_config.json"):
        for key, token in settings.read_settings(folder, file).items():
            token = token.get("content") if isinstance(token, dict) else token
            if key.endswith("_token") and isinstance(token, str):
                values[key] = token
    values |= with_pinned_date(template, config.template_options)
    turns = [{"role": role, "content": content} for role, content in messages]
    # The replica reports a conversation that the template refuses.
    with suppress(TemplateError, TypeError, ValueError):
        source = values.pop("chat_template")
        return render_template(source, messages=turns, add_generation_prompt=True, **values)
    return None


def _folded(text: str) -> str:
    start = "\n".join(text[:_END_CHARACTERS].split("\n")[:_END_LINES])
    end = "\n".join(text[-_END_CHARACTERS:].split("\n")[-_END_LINES:])
    hidden = len(text) - len(start) - len(end)
    return f"{start}\n[... {hidden:,} characters ...]\n{end}" if hidden > 0 else text
