"""The `generator`, `completer` and `teacher` sections."""

import re
from dataclasses import dataclass, field
from typing import Any

from rollout.base.checks import BadValue, one_of, real_line_breaks, within
from rollout.config.fields import added, operational
from rollout.config.model import ModelConfig
from rollout.config.secrets import refuse_secrets
from rollout.config.simulation import SimulatedGeneratorConfig
from rollout.core.reasoning import Own, with_family

MAX_LOGPROBS = 256


@dataclass(frozen=True)
class GeneratorConfig(ModelConfig):
    temperature: float = 0.7
    top_p: float = 1.0
    top_k: int = 0
    """0 keeps every token."""
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    max_tokens: int | None = None
    """The length of a whole solution. By default, the context that remains."""
    stop: list[str] = field(default_factory=list)
    """Strings that end a solution and are left out of it, as few-shot prompts need."""
    stop_loops: bool = added(True, before=False)
    """Whether to end a solution that is stuck repeating itself, with the finish reason `loop`."""
    thinking_tokens: int | None = added(None, before=None)
    """Close the reasoning once it is this long, so that the model goes on to its answer."""
    logprobs: int | None = added(None, before=None)
    """0 keeps token ids and each sampled token's log-probability; k, the k likeliest too."""
    speculation: bool = operational(False)
    """Whether vLLM drafts tokens and checks them in one pass. The distribution stays the same."""
    chat: bool | None = None
    """Whether to apply the chat template. By default, when the model has one."""
    template_options: dict[str, Any] = field(default_factory=dict)
    reasoning_tags: list[str] | None = added(None, before=None)  # noqa: RUF009
    """What opens and what closes the reasoning, for a model that neither declares nor shares it."""
    declared_tags: list[str] | None = operational(None)  # noqa: RUF009
    """The same, as the model's files declare it. Resolving sets it; `revision` stands for it."""

    base_url: str | None = operational(None)
    """The `openai` engine's endpoint, up to and including `/v1`. By default, OpenAI's."""
    api_key_env: str | None = operational(None)
    """The variable that holds the endpoint's key. By default, only OpenAI gets OPENAI_API_KEY."""
    server: str = "generic"
    """`vllm` declares vLLM's server, which takes every sampling key and can continue a prefix."""

    simulation: SimulatedGeneratorConfig = field(default_factory=SimulatedGeneratorConfig)

    @property
    def own_tags(self) -> Own:
        """The model's reasoning tags, if they are known."""
        tags = self.reasoning_tags or self.declared_tags
        return (with_family(*tags),) if tags else ()

    def __post_init__(self) -> None:
        super().__post_init__()
        within("temperature", self.temperature, 0, 2)  # vLLM and endpoints refuse more.
        within("top_p", self.top_p, 0.000001, 1)
        within("top_k", self.top_k, 0)
        within("min_p", self.min_p, 0, 1)
        within("repetition_penalty", self.repetition_penalty, 0.01, 100)
        within("max_tokens", self.max_tokens, 1)
        within("thinking_tokens", self.thinking_tokens, 1)
        if self.thinking_tokens and self.max_tokens and self.thinking_tokens >= self.max_tokens:
            fix = f"keep it well below max_tokens ({self.max_tokens:,})"
            raise BadValue("thinking_tokens", f"leaves no room for the answer; {fix}")
        within("logprobs", self.logprobs, 0, MAX_LOGPROBS)
        if "" in self.stop:
            raise BadValue("stop", "holds an empty string")
        for ending in self.stop:
            real_line_breaks("stop", ending)
        for key in ("reasoning_tags", "declared_tags"):
            tags = getattr(self, key)
            if tags is not None and (len(tags) != 2 or len({"", *map(str.strip, tags)}) != 3):
                raise BadValue(key, "give two different tags: the opening one, and the closing one")
        one_of("server", self.server, ("generic", "vllm"))
        refuse_secrets("template_options", self.template_options)
        # Neither message repeats the value, which may be the key itself.
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise BadValue("api_key_env", "must be a variable's name, in capitals, and not the key")
        if self.base_url is not None and not re.fullmatch(r"https?://[^\s@?#]+", self.base_url):
            shape = "must look like https://host/v1, with no password or query"
            raise BadValue("base_url", f"{shape}; for a key, see api_key_env")
