"""What a run's requests to each of its models have in common."""

from rollout.config.fingerprint import identity
from rollout.config.generator import GeneratorConfig
from rollout.config.run import RunConfig
from rollout.core.generation import Sampling


class GeneratorRole:
    """What a run's requests to one generator have in common."""

    def __init__(self, name: str, config: GeneratorConfig, abridged_keys: bool = False) -> None:
        self.name = name
        self.abridged_keys = abridged_keys
        self.identity = identity(config)
        self.tokenizer = f"{config.model}@{config.revision}"
        self.tags = config.own_tags
        self.sampling = Sampling(
            temperature=config.temperature,
            top_p=config.top_p,
            top_k=config.top_k,
            min_p=config.min_p,
            repetition_penalty=config.repetition_penalty,
            max_tokens=config.max_tokens,
            stop=tuple(config.stop),
            template_options=config.template_options,
            stop_loops=config.stop_loops,
            thinking_tokens=config.thinking_tokens,
            logprobs=config.logprobs,
        )


class Roles:
    """Worked out once for a run, and shared by its problems."""

    def __init__(self, config: RunConfig) -> None:
        roles = {
            name: GeneratorRole(name, model, config.abridged_keys)
            for name, model in config.generators.items()
        }
        self.generator = roles["generator"]
        self.completer = roles.get("completer", self.generator)
        self.teacher = roles.get("teacher", self.generator)
        self.tags = tuple(dict.fromkeys(tag for role in roles.values() for tag in role.tags))
        """The reasoning tags of the run's models, the generator's first."""
        self.verifier = identity(config.verifier)
