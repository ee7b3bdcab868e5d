"""How prompts and completions are written: as chat messages, or as the model's exact text.

Many chat templates drop the reasoning from an assistant's turn, so a trainer that is given messages
would never see it. Text is rendered only up to the start of that turn, and the output follows.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from rollout.base.checks import BadValue
from rollout.base.hashing import digest
from rollout.base.options import flag
from rollout.config.model import ModelConfig
from rollout.core.messages import Message
from rollout.core.reasoning import (
    FAMILIES,
    THINK,
    Own,
    Parts,
    ends_in_reasoning,
    in_tags,
    join_reasoning,
    with_family,
)
from rollout.core.sample import Sample
from rollout.errors import RequestError, UsageError
from rollout.exports.options import ExportOptions
from rollout.models.settings import template_variables
from rollout.store.run import Run

if TYPE_CHECKING:
    from rollout.models.chat import ChatTokenizer

MESSAGES = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))

_CONTROL = re.compile(
    r"""
      < [|\uff5c] [\w\u2581]+ [|\uff5c] >           # <|im_end|>, and DeepSeek's with wide bars
    | </?s>                                         # </s>
    | < (bos | eos | (start|end)_of_turn) >         # <end_of_turn>
    | \[ /?INST \]                                  # [/INST]
    | <\| \w{3,} >                                  # <|turn>
    | < \w{3,} \|>                                  # <turn|>
    """,
    re.VERBOSE,
)
_BY_ANOTHER_MODEL = ("supplied", "imported", "teacher", "rollout")
"""The origins of samples that the generator need not have written."""


class Layout(Protocol):
    type: pa.DataType
    description: str
    constants: Mapping[str, Any]
    """Columns that every row gets."""

    def prompt(self, messages: Sequence[Message]) -> Any: ...

    def completion(self, prompt: Any, sample: Sample) -> Any: ...

    def has_control(self, text: str) -> bool:
        """Whether another trainer would read some of `text` as a control token."""


class Messages:
    type = MESSAGES
    description = "chat messages"

    def __init__(self, template_options: Mapping[str, Any] | None = None) -> None:
        """TRL hands the column `chat_template_kwargs` to the template."""
        self.constants: Mapping[str, Any] = (
            {"chat_template_kwargs": template_options} if template_options else {}
        )

    def prompt(self, messages: Sequence[Message]) -> list[dict[str, str]]:
        return [message._asdict() for message in messages]

    def completion(self, prompt: Any, sample: Sample) -> list[dict[str, str]]:
        return self.prompt([Message("assistant", join_reasoning(sample.reasoning, sample.text))])

    def has_control(self, text: str) -> bool:
        return has_control(text)


class TextLayout:
    """The trainer adds the BOS token and the end of the sequence, as TRL's do."""

    type = pa.string()

    def __init__(
        self,
        tokenizer: "ChatTokenizer | None" = None,
        model: str | None = None,
        options: Mapping[str, Any] | None = None,
        is_generator: bool = True,
    ) -> None:
        """`is_generator` says that the text is for the model that made the run."""
        self._tokenizer, self._options, self._is_generator = tokenizer, options, is_generator
        self._tags = tokenizer.tags if tokenizer else ()
        self._template = (tokenizer.template if tokenizer else None) or ""
        self.description = f"text in the chat template of {model}" if self._template else "text"
        self.constants: Mapping[str, Any] = (
            {"template": template_id(self._template)} if self._template else {}
        )

    def prompt(self, messages: Sequence[Message]) -> str:
        if not self._tokenizer:
            return "\n\n".join(content for _, content in messages)
        try:
            text = self._tokenizer.unescape(self._tokenizer.render_text(messages, self._options))
        except RequestError as error:
            raise UsageError(f"{error}; name another template with {flag('model')}") from error
        return (
            text.removeprefix(self._tokenizer.tokenizer.bos_token) if self._tokenizer.bos else text
        )

    def completion(self, prompt: str, sample: Sample) -> str:
        """The generator's own output as it was written, and any other in this model's tags."""
        opens = ends_in_reasoning(prompt, self._tags)
        own = self._is_generator and sample.origin not in _BY_ANOTHER_MODEL
        whole = sample.markup is not None or sample.reasoning is None
        if own and whole and sample.opened == opens:
            return sample.output
        tags = self._tags[0] if self._tags else THINK
        return in_tags(Parts(sample.reasoning, sample.text), tags, opens) + tags.ending

    def has_control(self, text: str) -> bool:
        for tags in (*self._tags, *FAMILIES.values()):  # A prompt may well ask for them.
            text = text.replace(tags.opening.strip(), " ").replace(tags.closing.strip(), " ")
        return self._tokenizer.escape(text) != text if self._tokenizer else has_control(text)


def has_control(text: str) -> bool:
    """For an unknown tokenizer: the control tokens of the common families."""
    return bool(_CONTROL.search(text))


def template_id(template: str | None) -> str:
    return digest(template or "", size=6)


def choose_layout(run: Run, options: ExportOptions) -> Layout:
    """Messages, unless they would lose something that the model saw or wrote."""
    generator = run.config["generator"]
    if options.messages:
        return Messages(generator["template_options"])
    if options.model:
        return _rendered(ModelConfig(options.model), generator)
    if generator["chat"] is False:
        return TextLayout()
    if not generator["template_options"] and not run.has("reasoning"):
        return Messages()
    if generator["engine"] == "simulated":
        return TextLayout()
    if generator["engine"] not in ("vllm", "transformers"):
        raise UsageError(
            f"{run.path} has reasoning or template options, which chat messages would lose, and no "
            f"chat template of its own; name the model that you will train with {flag('model')}"
        )
    keys = ("model", "revision", "weights", "trust_remote_code")
    model = ModelConfig(**{key: generator[key] for key in keys})
    return _rendered(model, generator)


def _rendered(model: ModelConfig, generator: Mapping[str, Any]) -> TextLayout:
    from rollout.models.chat import ChatTokenizer
    from rollout.models.files import fetch_tokenizer

    is_generator, options = model.model == generator["model"], generator["template_options"]
    given = generator.get("reasoning_tags") if is_generator else None
    tags: Own = (with_family(*given),) if given else ()
    try:
        tokenizer = ChatTokenizer(fetch_tokenizer(model), None, model.trust_remote_code, tags)
    except BadValue as error:
        cure = "name the model that you will train"
        raise UsageError(f"{flag('model')}: {cure}; {error.cause}") from error
    known = template_variables(tokenizer.template or "")  # Another model may have no use for one.
    if unread := sorted(options.keys() - known):
        logging.getLogger("rollout").warning(
            "the chat template of %s does not read the run's template options %s",
            model.model,
            unread,
        )
    options = {key: options[key] for key in options.keys() & known}
    # A generic endpoint gives the reasoning apart, so the tags in its rows are ours.
    has_own_tags = generator["engine"] != "openai" or generator["server"] == "vllm"
    return TextLayout(tokenizer, model.model, options, is_generator and has_own_tags)
