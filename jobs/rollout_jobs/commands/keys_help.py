"""What `--help` adds for a command that takes a run's settings: the recipes, and every key."""

import textwrap
from collections.abc import Iterable


def recipes_and_keys() -> str:
    from rollout.config.keys import keys_by_section
    from rollout.config.recipes import command_of, shipped
    from rollout.config.run import RunConfig
    from rollout.strategies import STRATEGIES, find_strategy

    names_of: dict[tuple[str, ...], list[str]] = {}
    sections = dict(keys_by_section(RunConfig))
    for section, keys in sections.items():
        names_of.setdefault(tuple(keys), []).append(section or "at the top")
    lines = ["shipped recipes, by the command that takes them:"]
    for command in ("run", "train", "self-train"):
        lines.append(_wrapped(f"{command}: ", (r for r in shipped() if command_of(r) == command)))
    lines += ["", "keys and their defaults, set as in generator.temperature=1:"]
    lines += (_wrapped(f"{', '.join(names)}: ", keys) for keys, names in names_of.items())
    lines += ["", "strategy.name, and the keys that each adds to `strategy`:"]
    for name in STRATEGIES:
        [(_, keys)] = keys_by_section(find_strategy(name).config)
        own = [key for key in keys if key not in sections["strategy"]]
        lines.append(_wrapped(f"{name}: " if own else name, own))
    return "\n".join(lines)


def _wrapped(start: str, words: Iterable[str]) -> str:
    return textwrap.fill(
        start + " ".join(words),
        width=100,
        initial_indent="  ",
        subsequent_indent="      " if start else "  ",
        break_on_hyphens=False,
    )
