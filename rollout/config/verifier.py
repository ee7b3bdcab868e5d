"""The `verifier` section."""

import re
from dataclasses import dataclass, field

from rollout.base.checks import BadValue, one_of, real_line_breaks, within
from rollout.config.fields import added, operational
from rollout.config.generator import GeneratorConfig
from rollout.config.model import ModelConfig
from rollout.config.simulation import SimulatedVerifierConfig
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.core.transcript import transcript

_CONVERSATION = re.compile(r"\{\{ *conversation *\}\}")
_RUBRIC = re.compile(r"\{\{ *rubric *\}\}")


@dataclass(frozen=True)
class VerifierConfig(ModelConfig):
    format: str = "auto"
    aggregate: str | None = None
    """How step scores become one score. By default, the format's own rule."""
    level: str | None = None
    """Whether each `step` gets a score, or only the `solution`. Only `judge` offers both."""
    separator: str | None = None
    """What the model expects between steps, for the formats that leave it open."""
    prompt: str | None = None
    """The judge's template file. Resolving the config turns it into `prompt_text`."""
    prompt_text: str | None = None
    rubric: str | None = added(None, before=None)
    """What a judge is to look for, in words."""
    rating: bool = added(False, before=False)
    """Whether an endpoint writes a rating. Otherwise its probability of Yes is the score."""
    max_tokens: int | None = added(None, before=None)
    """The length of the reply that holds a rating. By default, the endpoint's own limit."""
    base_url: str | None = operational(None)
    """The `openai` engine's endpoint, up to and including `/v1`. By default, OpenAI's."""
    api_key_env: str | None = operational(None)
    """The variable that holds the endpoint's key. By default, only OpenAI gets OPENAI_API_KEY."""
    cache_gib: float | None = operational(None)
    """The bound on the transformers engine's prefix cache. By default, a share of free memory."""
    simulation: SimulatedVerifierConfig = field(default_factory=SimulatedVerifierConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("aggregate", self.aggregate, ("last", "min", "product", "mean"))
        one_of("level", self.level, ("solution", "step"))
        within("cache_gib", self.cache_gib, 0)
        if self.separator == "":
            raise BadValue("separator", "is empty")
        real_line_breaks("separator", self.separator)
        if self.prompt is not None and self.prompt_text is not None:
            raise BadValue("prompt", "set this or prompt_text, not both")
        if self.rubric is not None and not self.rubric.strip():
            raise BadValue("rubric", "is empty")
        # These mean what they do for a generator, which checks them.
        GeneratorConfig(
            max_tokens=self.max_tokens, base_url=self.base_url, api_key_env=self.api_key_env
        )

    @property
    def shows_conversation(self) -> bool:
        """Of a resolved config."""
        return bool(self.prompt_text and _CONVERSATION.search(self.prompt_text))

    @property
    def shows_rubric(self) -> bool:
        """Of a resolved config. Such a judge reads any reply, and not only a solution in steps."""
        return bool(self.prompt_text and _RUBRIC.search(self.prompt_text))

    def shown(self, problem: Problem) -> str:
        """What the verifier is told of a problem. Of a chat, that may be every turn."""
        if self.shows_conversation and problem.messages:
            return transcript(problem.messages)
        return problem.text

    def pieces(self, sample: Sample) -> tuple[str, ...]:
        """What the verifier is told of a sample. Steps lose indents, which a rubric may need."""
        if self.shows_rubric and self.level == "solution" and sample.text.strip():
            return (sample.text.strip(),)
        return sample.steps
