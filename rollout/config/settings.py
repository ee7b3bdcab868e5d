"""Reads a recipe and `key=value` overrides into one nested mapping.

Scalars stay text until the schema gives them a type, so YAML never turns `no` into false, `0123`
into 83 or `1:30` into 90.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from rollout.base.locations import is_local, locate
from rollout.base.plugins import Inline
from rollout.config.recipes import recipe_file
from rollout.config.yaml_limits import BoundedLoader
from rollout.errors import UsageError

Settings = dict[str, Any]


class _TextLoader(BoundedLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        for key, count in keys.items():
            if count > 1:
                raise yaml.MarkedYAMLError(None, None, f'"{key}" is given twice', node.start_mark)
        return super().construct_mapping(node, deep)


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def read_settings(arguments: Sequence[str]) -> Settings:
    """`[RECIPE.yaml] [key=value ...]`, later ones winning."""
    recipe, overrides = split_recipe(arguments)
    return read_overrides(overrides, _read_recipe(recipe) if recipe else {})


def read_overrides(overrides: Sequence[str], base: Mapping[str, Any] = {}) -> Settings:
    settings = dict(base)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise UsageError(f'"{override}" is not key=value; only the first argument is a recipe')
        is_yaml = text.startswith(("[", "{", '"')) or text in ("null", "")
        is_yaml = is_yaml and not text.startswith("{{")  # That is a template's field.
        settings = merge(settings, {key.strip(): _parse(key, text) if is_yaml else text})
    return settings


def split_recipe(arguments: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    if arguments and ("=" not in arguments[0] or os.path.isfile(arguments[0])):
        return recipe_file(arguments[0]), arguments[1:]
    return None, arguments


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    """`base` with `changes` laid over it. A dotted key means the same as nested ones."""
    merged = dict(base)
    for dotted, value in changes.items():
        key, dot, rest = str(dotted).partition(".")
        if dot:
            value = {rest: value}
        if isinstance(value, Mapping):
            below = merged.get(key)
            value = merge(below if isinstance(below, Mapping) else {}, value)
        merged[key] = value
    return merged


def dotted_keys(settings: Mapping[str, Any], where: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from dotted_keys(value, f"{where}{key}.")
        else:
            yield f"{where}{key}"


def from_python(settings: Mapping[str, Any]) -> Settings:
    """Where a name of the form `module:name` may stand, so may the function or class itself."""
    sections = merge({}, settings)
    for name, section in sections.items():
        if name in ("strategy", "grader") and (callable(section) or isinstance(section, str)):
            sections[name] = section = {"name": section}
        if isinstance(section, dict):
            for key in ("name", "engine", "format"):
                if callable(section.get(key)):
                    section[key] = Inline(section[key])
    return sections


def _read_recipe(url: str) -> Settings:
    filesystem, path = locate(url)
    try:
        content = _parse(url, filesystem.read_text(path, encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{url}: cannot read the recipe: {error}") from error
    if not isinstance(content, dict | None):
        raise UsageError(f"{url}: a recipe holds `key: value` lines")
    settings = merge({}, content or {})

    def beside_recipe(file: Any) -> Any:
        if isinstance(file, str) and is_local(file):
            return os.path.join(os.path.dirname(url), os.path.expanduser(file))
        return file

    if isinstance(prompts := settings.get("prompts"), dict):
        settings["prompts"] = {name: beside_recipe(file) for name, file in prompts.items()}
    if isinstance(verifier := settings.get("verifier"), dict) and "prompt" in verifier:
        verifier["prompt"] = beside_recipe(verifier["prompt"])
    if isinstance(problems := settings.get("problems"), dict):
        beside = beside_recipe(given := problems.get("path", ""))
        if beside != given and not os.path.exists(given) and os.path.isfile(beside):
            problems["path"] = beside
    return settings


def _parse(source: str, text: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{source}, line {line}: {error.problem}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{source}: {' '.join(str(error).split())}") from error
