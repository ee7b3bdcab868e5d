"""Prompt templates. Only `{{ name }}` is special in one, so LaTeX and code arrive as written."""

import re
from collections.abc import Collection, Mapping
from importlib import resources

from rollout.base.locations import locate
from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.errors import UsageError, suggest

_FIELD = re.compile(r"\{\{ *(\w(?:[\w. -]*\w)?) *\}\}")
_SPACED_FIELD = re.compile(r"\{\{ +([^\W\d][\w.]+) +\}\}")
_TAKES_AN_ARGUMENT = re.compile(r"(\\[a-zA-Z]+|[_^]|(?<!\})\})\Z")

FIELDS: Mapping[str, tuple[str, ...]] = {
    "system": (),
    "solve": ("problem",),
    "revise": (),
    "hinted_problem": ("problem", "answer"),
    "critique": (),
    "rewrite": ("critique",),
    "feedback": ("feedback",),
    "propose": ("problem", "steps"),
    "value": ("problem", "steps"),
    "check": ("problem", "steps"),
    "vote": ("problem", "candidates"),
    "finish": ("problem", "steps"),
}
"""The templates that Rollout fills in, and the fields that each must have."""

AS_WRITTEN = "{{ problem }}"
MATHS = (resources.files(__name__) / "solve.txt").read_text("utf-8").removesuffix("\n")
"""The `solve` template that asks for a box."""
_ASK_FOR_A_BOX = ("revise", "rewrite", "propose", "finish")
"""Each has a variant for other graders, in which `{{ solve }}` stands for the `solve` template."""


class PromptText(str):
    """A template itself, where a config otherwise names its file."""


def fill(template: str, /, **values: str) -> str:
    """One pass, so a value that itself holds `{{ name }}` stays as it is."""
    return _FIELD.sub(lambda match: values.get(match[1], match[0]), template)


def prompt_for(problem: Problem, template: str, /, **values: str) -> str:
    return fill(template, **{**dict(problem.columns), "problem": problem.text, **values})


def conversation_for(
    problem: Problem, prompts: Mapping[str, str], text: str
) -> tuple[Message, ...]:
    """The system prompt, if there is one, and `text` as a user's turn."""
    if "system" in prompts:
        return (Message("system", prompt_for(problem, prompts["system"])), Message("user", text))
    return (Message("user", text),)


def fields_of(template: str) -> list[str]:
    r"""The names in a template, less those that are LaTeX, as in `\boxed{{answer}}`."""
    names = []
    for field in _FIELD.finditer(template):
        is_spaced = field[0].startswith("{{ ")
        if is_spaced or not _TAKES_AN_ARGUMENT.search(template[: field.start()]):
            names.append(field[1])
    return list(dict.fromkeys(names))


def required_fields(template: str) -> list[str]:
    """Those that must be filled. Braces with no spaces inside may be text."""
    return _SPACED_FIELD.findall(template)


def prompt_columns(prompts: Mapping[str, str]) -> dict[str, bool]:
    """The fields that only a column could fill, and whether each must be one.

    Braces with no spaces inside may be text, and a user's strategy fills in fields of its own.
    """
    columns: dict[str, bool] = {}
    for name, template in prompts.items():
        spaced = required_fields(template) if name in FIELDS else []
        for field in fields_of(template):
            if field not in ("problem", *FIELDS.get(name, ())):
                columns[field] = columns.get(field, False) or field in spaced
    return columns


def users_columns(paths: Mapping[str, str]) -> dict[str, bool]:
    """`prompt_columns` for a config that is not yet resolved."""
    return prompt_columns(read_templates(paths, paths))


def read_templates(
    names: Collection[str], paths: Mapping[str, str], solve: str = MATHS
) -> dict[str, str]:
    """The text of each template in `names`, from the user's `paths` or else from the package.

    `solve` is the grader's own template. Unless it is for maths, no other asks for a box either.
    """
    is_maths = solve == MATHS and paths.get("solve") != AS_WRITTEN
    for name in paths:
        if name not in FIELDS and name not in names:
            raise UsageError(f"prompts.{name}: unknown prompt; {suggest(name, {*FIELDS, *names})}")
    templates = {}
    for name in names:
        variant = "_any" if name in _ASK_FOR_A_BOX and not is_maths else ""
        packaged = resources.files(__name__) / f"{name}{variant}.txt"
        if isinstance(paths.get(name), PromptText):
            templates[name] = paths[name]
        elif name in paths:
            templates[name] = read_template(name, paths[name], f"prompts.{name}")
        elif name == "solve":
            templates[name] = solve
        elif packaged.is_file():
            text = packaged.read_text("utf-8").removesuffix("\n")
            templates[name] = fill(text, solve=templates.get("solve", solve))
        elif name != "system":
            raise UsageError(f"prompts.{name}: the strategy needs this prompt; name its file")
    return templates


def read_template(name: str, url: str, setting: str) -> str:
    """The user's file for the template `name`. `setting` is how they named the file."""
    filesystem, path = locate(url)
    try:
        text: str = filesystem.read_text(path, encoding="utf-8-sig").removesuffix("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{setting}: must name a UTF-8 template file: {error}") from error
    if name in FIELDS:
        for field in FIELDS[name]:
            if field not in _FIELD.findall(text):
                raise UsageError(f"{url}: the {name} prompt must contain {{{{ {field} }}}}")
    return text
