"""The generators, by name. Importing this loads none of them."""

from dataclasses import replace
from pathlib import Path

import rollout.models  # noqa: F401  It sets variables that torch reads as it loads.
from rollout.base import plugins
from rollout.base.checks import BadValue
from rollout.config.generator import GeneratorConfig
from rollout.engines.contract import Generator
from rollout.errors import UsageError, suggest

ENGINES = {
    "vllm": "rollout.engines.vllm:VllmGenerator",
    "transformers": "rollout.engines.transformers.generator:TransformersGenerator",
    "openai": "rollout.engines.openai.generator:OpenAIGenerator",
    "simulated": "rollout.engines.simulated:SimulatedGenerator",
}


def resolve_generator(
    config: GeneratorConfig, section: str = "generator", has_begun: bool = False
) -> GeneratorConfig:
    """Settle `auto`, paths and the revision, and refuse what cannot work. It starts nothing.

    A resolved config resolves to itself. `section` is the config's name in messages. A run that
    `has_begun` with this model goes on prompting it as it did.
    """
    if config.engine == "simulated":
        return config
    if plugins.is_plugin(config.engine):
        _check_abilities(config, section, plugins.load(f"{section}.engine", config.engine))
        return config
    from rollout.models import prompt_checks, resolve, settings, tags

    with resolve.in_section(section):
        if config.engine == "openai":
            from rollout.engines.openai.generator import resolve_endpoint

            return resolve_endpoint(config)
        if config.engine not in (known := ("auto", *ENGINES)):
            hint = suggest(config.engine, known)
            raise BadValue("engine", f'unknown name "{config.engine}"; {hint}')
        if config.base_url or config.server != "generic":
            key = "base_url" if config.base_url else "server"
            raise BadValue(key, f'is for an endpoint; set {section}.engine to "openai"')
        config = resolve.resolve_model(config)
        folder = resolve.settings_folder(config)
        if trained := settings.read_settings(folder).get(settings.PROMPTING):
            chat = trained.get("chat") if config.chat is None else config.chat
            options = trained.get("template_options", {}) if chat is not False else {}
            config = replace(config, chat=chat, template_options=options | config.template_options)
        if config.chat is None and not has_begun:
            prompt_checks.check_has_template(config.model or "", folder)
        template = settings.chat_template(folder)
        template = settings.template_in_use(template, config.chat)
        settings.check_template_options(template, config.template_options)
        declared = tags.declared_tags(folder) if template else None
    return replace(config, declared_tags=[declared.opening, declared.closing] if declared else None)


def _check_abilities(config: GeneratorConfig, section: str, engine: object) -> None:
    """A user's engine would ignore these keys in silence, unless its class lists them."""
    for key in ("thinking_tokens", "logprobs"):
        if getattr(config, key) is not None and key not in getattr(engine, "supports", ()):
            fix = f'leave it out, or implement it and give the class supports = ["{key}"]'
            raise UsageError(f"{section}.{key}: {config.engine} does not support this; {fix}")


def continues_prefix(config: GeneratorConfig) -> bool:
    """Whether the engine can go on from the start of an answer, as step strategies need.

    A user's engine can, unless its class sets `continues_prefix = False`.
    """
    if plugins.is_plugin(config.engine):
        return bool(getattr(plugins.load("engine", config.engine), "continues_prefix", True))
    return config.engine != "openai" or config.server == "vllm"


def build_generator(config: GeneratorConfig, folder: Path | None = None) -> Generator:
    """Load the engine of a resolved config. It blocks, so call it from a worker thread.

    `folder` has the weights of a local engine, if the caller has fetched them already.
    """
    build = plugins.load("engine", config.engine, ENGINES)
    generator: Generator = build(config, folder) if folder else build(config)
    return generator
